# `promtool test rules alerts.test.yml`. Each test has one series that must fire and near misses that must not.
rule_files: [alerts.yml]

tests:
  - name: failing jobs
    interval: 1m
    input_series:
      - { series: 'rabbitmq_identity_info{rabbitmq_cluster="shop"}', values: 1x20 }
      - { series: 'leveret_queue_bottleneck{vhost="v", queue="looping", cause="failing"}', values: 0 0 1x4 0 1x10 }
      - { series: 'leveret_queue_bottleneck{vhost="v", queue="deployed", cause="failing"}', values: 0x7 1 1 0x10 }
    alert_rule_test:
      - { alertname: LeveretJobsFailing, eval_time: 3m }
      - alertname: LeveretJobsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { rabbitmq_cluster: shop, vhost: v, queue: looping, cause: failing, severity: critical }
            exp_annotations:
              summary: Most deliveries from looping in v come back or are rejected
              runbook_url: /user/runbook.md#leveretjobsfailing

  - name: discards
    interval: 1m
    input_series:
      - { series: 'rabbitmq_identity_info{rabbitmq_cluster="shop"}', values: 1x20 }
      - { series: 'leveret_queue_published_total{vhost="v", queue="full"}', values: 0+1000x20 }
      - { series: 'leveret_queue_discarded_total{vhost="v", queue="full", reason="maxlen"}', values: 0+750x20 }
      - { series: 'leveret_queue_published_total{vhost="v", queue="a-few"}', values: 0+1000x20 }
      - { series: 'leveret_queue_discarded_total{vhost="v", queue="a-few", reason="rejected"}', values: 0+10x20 }
      - { series: 'leveret_queue_published_total{vhost="v", queue="quiet"}', values: 0+1x20 }
      - { series: 'leveret_queue_discarded_total{vhost="v", queue="quiet", reason="expired"}', values: 0x6 1x13 }
      - { series: 'leveret_queue_published_total{vhost="v", queue="purged"}', values: 0x20 }
      - { series: 'leveret_queue_discarded_total{vhost="v", queue="purged", reason="purged"}', values: 0x6 9000x13 }
    alert_rule_test:
      - { alertname: LeveretMessagesDiscarded, eval_time: 2m }
      - alertname: LeveretMessagesDiscarded
        eval_time: 10m
        exp_alerts:
          - exp_labels: { rabbitmq_cluster: shop, vhost: v, queue: full, severity: critical }
            exp_annotations:
              summary: full in v is discarding over 5% of its messages
              runbook_url: /user/runbook.md#leveretmessagesdiscarded

  - name: work that expires into a dead-letter queue
    interval: 1m
    input_series:
      - { series: 'rabbitmq_identity_info{rabbitmq_cluster="shop"}', values: 1x20 }
      - { series: 'leveret_queue_published_total{vhost="v", queue="behind"}', values: 0+1000x20 }
      - { series: 'leveret_queue_dead_lettered_total{vhost="v", queue="behind", reason="expired"}', values: 0+500x20 }
      - { series: 'leveret_queue_discarded_total{vhost="v", queue="behind", reason="expired"}', values: 0x20 }
      - { series: 'leveret_queue_published_total{vhost="v", queue="delay"}', values: 0+1000x20 }
      - { series: 'leveret_queue_dead_lettered_total{vhost="v", queue="delay", reason="expired"}', values: 0+500x20 }
      - { series: 'leveret_queue_discarded_total{vhost="v", queue="delay", reason="expired"}', values: 0x20 }
      - { series: 'leveret_queue_published_total{vhost="v", queue="lossy"}', values: 0+1000x20 }
      - { series: 'leveret_queue_dead_lettered_total{vhost="v", queue="lossy", reason="expired"}', values: 0+500x20 }
      - { series: 'leveret_queue_discarded_total{vhost="v", queue="lossy", reason="expired"}', values: 0+500x20 }
      - { series: 'leveret_queue_diagnosis{vhost="v", queue="delay", diagnosis="delaying"}', values: 1x20 }
    alert_rule_test:
      - { alertname: LeveretMessagesDiverted, eval_time: 8m }
      - alertname: LeveretMessagesDiverted
        eval_time: 15m
        exp_alerts:
          - exp_labels: { rabbitmq_cluster: shop, vhost: v, queue: behind, severity: warning }
            exp_annotations:
              summary: behind in v dead-letters over 25% of its messages unhandled
              runbook_url: /user/runbook.md#leveretmessagesdiverted

  - name: a stalled consumer
    interval: 1m
    input_series:
      - { series: 'rabbitmq_identity_info{rabbitmq_cluster="shop"}', values: 1x20 }
      - { series: 'leveret_queue_bottleneck{vhost="v", queue="hung", cause="stalled"}', values: 1x20 }
      - { series: 'leveret_queue_longest_ack_seconds{vhost="v", queue="hung"}', values: 2x20 }
      - { series: 'leveret_queue_messages_ready{vhost="v", queue="hung"}', values: 90x20 }
      - { series: 'leveret_queue_messages_unacked{vhost="v", queue="hung"}', values: 1x20 }
      - { series: 'leveret_queue_consumers{vhost="v", queue="hung"}', values: 1x20 }
      - { series: 'leveret_queue_oldest_unacked_age_seconds{vhost="v", queue="hung"}', values: 0+60x20 }
      - { series: 'leveret_queue_allowed_age_seconds{vhost="v", queue="hung"}', values: 600x20 }
      - { series: 'leveret_queue_bottleneck{vhost="v", queue="first-job", cause="stalled"}', values: 1x20 }
      - { series: 'leveret_queue_longest_ack_seconds{vhost="v", queue="first-job"}', values: 0x20 }
      - { series: 'leveret_queue_messages_ready{vhost="v", queue="first-job"}', values: 90x20 }
      - { series: 'leveret_queue_messages_unacked{vhost="v", queue="first-job"}', values: 1x20 }
      - { series: 'leveret_queue_consumers{vhost="v", queue="first-job"}', values: 1x20 }
      - { series: 'leveret_queue_oldest_unacked_age_seconds{vhost="v", queue="first-job"}', values: 0+60x20 }
      - { series: 'leveret_queue_allowed_age_seconds{vhost="v", queue="first-job"}', values: 600x20 }
      - { series: 'leveret_queue_bottleneck{vhost="v", queue="rare-long-job", cause="stalled"}', values: 1x20 }
      - { series: 'leveret_queue_longest_ack_seconds{vhost="v", queue="rare-long-job"}', values: 2x20 }
      - { series: 'leveret_queue_messages_ready{vhost="v", queue="rare-long-job"}', values: 0x20 }
      - { series: 'leveret_queue_messages_unacked{vhost="v", queue="rare-long-job"}', values: 1x20 }
      - { series: 'leveret_queue_consumers{vhost="v", queue="rare-long-job"}', values: 1x20 }
      - { series: 'leveret_queue_oldest_unacked_age_seconds{vhost="v", queue="rare-long-job"}', values: 0+60x20 }
      - { series: 'leveret_queue_allowed_age_seconds{vhost="v", queue="rare-long-job"}', values: 600x20 }
      - { series: 'leveret_queue_bottleneck{vhost="v", queue="long-jobs", cause="stalled"}', values: 0x20 }
      - { series: 'leveret_queue_longest_ack_seconds{vhost="v", queue="long-jobs"}', values: 480x20 }
      - { series: 'leveret_queue_messages_ready{vhost="v", queue="long-jobs"}', values: 90x20 }
      - { series: 'leveret_queue_messages_unacked{vhost="v", queue="long-jobs"}', values: 1x20 }
      - { series: 'leveret_queue_consumers{vhost="v", queue="long-jobs"}', values: 1x20 }
      - { series: 'leveret_queue_oldest_unacked_age_seconds{vhost="v", queue="long-jobs"}', values: 0+60x20 }
      - { series: 'leveret_queue_allowed_age_seconds{vhost="v", queue="long-jobs"}', values: 600x20 }
    alert_rule_test:
      - { alertname: LeveretConsumerStalled, eval_time: 4m }
      - alertname: LeveretConsumerStalled
        eval_time: 9m
        exp_alerts:
          - exp_labels: { rabbitmq_cluster: shop, vhost: v, queue: hung, cause: stalled, severity: critical }
            exp_annotations:
              summary: Consumers of hung in v hold messages and have stopped acking
              runbook_url: /user/runbook.md#leveretconsumerstalled

  - name: forgotten acks
    interval: 1m
    input_series:
      - { series: 'rabbitmq_identity_info{rabbitmq_cluster="shop"}', values: 1x20 }
      - { series: 'leveret_queue_bottleneck{vhost="v", queue="leaking", cause="forgotten_acks"}', values: 1x20 }
      - { series: 'leveret_queue_oldest_unacked_age_seconds{vhost="v", queue="leaking"}', values: 0+60x20 }
      - { series: 'leveret_queue_allowed_age_seconds{vhost="v", queue="leaking"}', values: 600x20 }
      - { series: 'leveret_queue_bottleneck{vhost="v", queue="tolerant", cause="forgotten_acks"}', values: 1x20 }
      - { series: 'leveret_queue_oldest_unacked_age_seconds{vhost="v", queue="tolerant"}', values: 0+60x20 }
      - { series: 'leveret_queue_allowed_age_seconds{vhost="v", queue="tolerant"}', values: 3600x20 }
    alert_rule_test:
      - { alertname: LeveretForgottenAcks, eval_time: 12m }
      - alertname: LeveretForgottenAcks
        eval_time: 18m
        exp_alerts:
          - exp_labels: { rabbitmq_cluster: shop, vhost: v, queue: leaking, cause: forgotten_acks, severity: warning }
            exp_annotations:
              summary: A consumer of leaking in v leaves some messages unacked
              runbook_url: /user/runbook.md#leveretforgottenacks

  - name: overdue messages, with and without a cause
    interval: 1m
    input_series:
      - { series: 'rabbitmq_identity_info{rabbitmq_cluster="shop"}', values: 1x20 }
      - { series: 'leveret_queue_bottleneck{vhost="v", queue="abandoned", cause="no_consumers"}', values: 1x20 }
      - { series: 'leveret_queue_diagnosis{vhost="v", queue="abandoned", diagnosis="no_consumers"}', values: 1x20 }
      - { series: 'leveret_queue_overdue_seconds{vhost="v", queue="abandoned"}', values: 0x9 60+60x10 }
      - { series: 'leveret_queue_bottleneck{vhost="v", queue="nightly", cause="no_consumers"}', values: 1x20 }
      - { series: 'leveret_queue_diagnosis{vhost="v", queue="nightly", diagnosis="no_consumers"}', values: 1x20 }
      - { series: 'leveret_queue_overdue_seconds{vhost="v", queue="nightly"}', values: 0x20 }
      - { series: 'leveret_queue_bottleneck{vhost="v", queue="polled", cause="no_consumers"}', values: 1x20 }
      - { series: 'leveret_queue_diagnosis{vhost="v", queue="polled", diagnosis="polled"}', values: 1x20 }
      - { series: 'leveret_queue_overdue_seconds{vhost="v", queue="polled"}', values: 0x9 60+60x10 }
      - { series: 'leveret_queue_overdue_seconds{vhost="v", queue="one-late-retry"}', values: 0x14 3000 0x5 }
    alert_rule_test:
      - { alertname: LeveretNoConsumers, eval_time: 9m }
      - alertname: LeveretNoConsumers
        eval_time: 15m
        exp_alerts:
          - exp_labels: { rabbitmq_cluster: shop, vhost: v, queue: abandoned, cause: no_consumers, severity: critical }
            exp_annotations:
              summary: abandoned in v has overdue messages and no consumers
              runbook_url: /user/runbook.md#leveretnoconsumers
      - { alertname: LeveretMessagesOverdue, eval_time: 9m }
      - alertname: LeveretMessagesOverdue
        eval_time: 15m
        exp_alerts:
          - exp_labels: { rabbitmq_cluster: shop, vhost: v, queue: polled, severity: critical }
            exp_annotations:
              summary: Messages in polled in v wait for longer than they may
              runbook_url: /user/runbook.md#leveretmessagesoverdue

  - name: a queue that moves to another node, first while its alert is pending and then while it fires
    interval: 1m
    input_series:
      - { series: 'rabbitmq_identity_info{instance="a", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'rabbitmq_identity_info{instance="b", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'leveret_queue_overdue_seconds{instance="a", vhost="v", queue="late"}', values: 60 120 stale _ _ _ 420+60x4 }
      - { series: 'leveret_queue_overdue_seconds{instance="b", vhost="v", queue="late"}', values: _ _ 180 240 300 stale }
    promql_expr_test:
      - expr: sum_over_time(ALERTS{alertstate="firing"}[10m])
        eval_time: 10m
        exp_samples:
          - labels: '{alertname="LeveretMessagesOverdue", alertstate="firing", rabbitmq_cluster="shop", vhost="v", queue="late", severity="critical"}'
            value: 9

  - name: more queues in trouble than have series
    interval: 1m
    input_series:
      - { series: 'leveret_other_queues_in_trouble{instance="a"}', values: 3x10 }
      - { series: 'leveret_other_queues_in_trouble{instance="brief"}', values: 0x5 1 1 1 0 0 }
    alert_rule_test:
      - { alertname: LeveretOtherQueuesInTrouble, eval_time: 4m }
      - alertname: LeveretOtherQueuesInTrouble
        eval_time: 8m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: a has queues in trouble that have no metrics of their own
              runbook_url: /user/runbook.md#leveretotherqueuesintrouble

  - name: a broker that is down
    interval: 1m
    input_series:
      - { series: 'up{instance="a", job="leveret"}', values: 1 1 0x5 }
      - { series: 'up{instance="restarted", job="leveret"}', values: 1 1 1 1 1 0 1 }
    alert_rule_test:
      - { alertname: LeveretDown, eval_time: 1m }
      - alertname: LeveretDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: leveret, instance: a, severity: critical }
            exp_annotations:
              summary: a does not answer scrapes
              runbook_url: /user/runbook.md#leveretdown

  - name: a restart
    interval: 1m
    input_series:
      - { series: 'leveret_build_info{instance="a"}', values: 1x30 }
      - { series: 'process_start_time_seconds{instance="a"}', values: 100x4 400x25 }
      - { series: 'process_start_time_seconds{instance="another-program"}', values: 100x4 400x25 }
    alert_rule_test:
      - { alertname: LeveretRestarted, eval_time: 25m }
      - alertname: LeveretRestarted
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: a has restarted
              runbook_url: /user/runbook.md#leveretrestarted

  - name: alarms
    interval: 1m
    input_series:
      - { series: 'leveret_build_info{instance="a"}', values: 1x10 }
      - { series: 'rabbitmq_alarms_memory_used_watermark{instance="a"}', values: 1x3 0x6 }
      - { series: 'rabbitmq_alarms_free_disk_space_watermark{instance="a"}', values: 0x3 1x6 }
      - { series: 'rabbitmq_alarms_memory_used_watermark{instance="a-rabbitmq"}', values: 1x10 }
      - { series: 'rabbitmq_alarms_free_disk_space_watermark{instance="a-rabbitmq"}', values: 1x10 }
    alert_rule_test:
      - { alertname: LeveretMemoryAlarm, eval_time: 8m }
      - alertname: LeveretMemoryAlarm
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: a is short of memory and blocks publishers
              runbook_url: /user/runbook.md#leveretmemoryalarm
      - { alertname: LeveretDiskAlarm, eval_time: 3m }
      - alertname: LeveretDiskAlarm
        eval_time: 8m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: a is short of disk space and blocks publishers
              runbook_url: /user/runbook.md#leveretdiskalarm

  - name: memory that fills
    interval: 1m
    input_series:
      - { series: 'leveret_build_info{instance="a"}', values: 1x40 }
      - { series: 'rabbitmq_process_resident_memory_bytes{instance="a"}', values: 500+10x40 }
      - { series: 'rabbitmq_resident_memory_limit_bytes{instance="a"}', values: 1000x40 }
      - { series: 'leveret_build_info{instance="levelled"}', values: 1x40 }
      - { series: 'rabbitmq_process_resident_memory_bytes{instance="levelled"}', values: 100+100x6 700x33 }
      - { series: 'rabbitmq_resident_memory_limit_bytes{instance="levelled"}', values: 1000x40 }
    alert_rule_test:
      - { alertname: LeveretMemoryFilling, eval_time: 21m }
      - alertname: LeveretMemoryFilling
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: At this pace a runs short of memory within an hour
              runbook_url: /user/runbook.md#leveretmemoryfilling

  - name: a disk that fills
    interval: 1m
    input_series:
      - { series: 'leveret_build_info{instance="a"}', values: 1x30 }
      - { series: 'rabbitmq_disk_space_available_bytes{instance="a"}', values: 10000-50x30 }
      - { series: 'rabbitmq_disk_space_available_limit_bytes{instance="a"}', values: 1000x30 }
      - { series: 'leveret_build_info{instance="slowly"}', values: 1x30 }
      - { series: 'rabbitmq_disk_space_available_bytes{instance="slowly"}', values: 10000-10x30 }
      - { series: 'rabbitmq_disk_space_available_limit_bytes{instance="slowly"}', values: 1000x30 }
      - { series: 'leveret_build_info{instance="once"}', values: 1x30 }
      - { series: 'rabbitmq_disk_space_available_bytes{instance="once"}', values: 10000x9 5000x20 }
      - { series: 'rabbitmq_disk_space_available_limit_bytes{instance="once"}', values: 1000x30 }
    alert_rule_test:
      - { alertname: LeveretDiskFilling, eval_time: 8m }
      - alertname: LeveretDiskFilling
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: At this pace a runs short of disk space within 4 hours
              runbook_url: /user/runbook.md#leveretdiskfilling

  - name: damage
    interval: 1m
    input_series:
      - { series: 'leveret_damaged_blocks_total{instance="a", shard="0"}', values: 0x5 1x5 }
    alert_rule_test:
      - { alertname: LeveretDamagedMessages, eval_time: 5m }
      - alertname: LeveretDamagedMessages
        eval_time: 8m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: a has lost messages that were damaged on disk
              runbook_url: /user/runbook.md#leveretdamagedmessages

  - name: a shard that is busy or waits for a core
    interval: 1m
    input_series:
      - { series: 'leveret_shard_busy_seconds_total{instance="a", shard="0"}', values: 0+30x20 }
      - { series: 'leveret_shard_starved_seconds_total{instance="a", shard="0"}', values: 0+28x20 }
      - { series: 'leveret_shard_busy_seconds_total{instance="a", shard="1"}', values: 0+45x20 }
      - { series: 'leveret_shard_starved_seconds_total{instance="a", shard="1"}', values: 0+1x20 }
    alert_rule_test:
      - { alertname: LeveretShardSaturated, eval_time: 8m }
      - alertname: LeveretShardSaturated
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: a, shard: "0", severity: warning }
            exp_annotations:
              summary: Shard 0 of a is over 90% busy
              runbook_url: /user/runbook.md#leveretshardsaturated

  - name: a node without a majority
    interval: 1m
    input_series:
      - { series: 'leveret_cluster_serving{instance="a"}', values: 1 1 0x5 }
      - { series: 'leveret_cluster_serving{instance="restarted"}', values: 1 1 1 1 1 0 1 }
    alert_rule_test:
      - { alertname: LeveretNoMajority, eval_time: 2m }
      - alertname: LeveretNoMajority
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: a cannot reach a majority of its cluster, and serves no clients
              runbook_url: /user/runbook.md#leveretnomajority

  - name: a node that is cut off, and finds the others down
    interval: 1m
    input_series:
      - { series: 'rabbitmq_identity_info{instance="a", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'rabbitmq_identity_info{instance="b", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'rabbitmq_identity_info{instance="c", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'leveret_cluster_serving{instance="a"}', values: 1x40 }
      - { series: 'leveret_cluster_serving{instance="b"}', values: 1x40 }
      - { series: 'leveret_cluster_serving{instance="c"}', values: 0x40 }
      - { series: 'leveret_cluster_member_up{instance="a", member="third"}', values: 0x10 }
      - { series: 'leveret_cluster_member_up{instance="b", member="third"}', values: 0x10 }
      - { series: 'leveret_cluster_member_up{instance="c", member="first"}', values: 0x10 }
    alert_rule_test:
      - { alertname: LeveretNodeDown, eval_time: 1m }
      - alertname: LeveretNodeDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { rabbitmq_cluster: shop, member: third, severity: warning }
            exp_annotations:
              summary: third is out of reach in shop
              runbook_url: /user/runbook.md#leveretnodedown

  - name: queues without a leader
    interval: 1m
    input_series:
      - { series: 'rabbitmq_identity_info{instance="a", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'rabbitmq_identity_info{instance="b", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'rabbitmq_identity_info{instance="c", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'leveret_cluster_serving{instance="a"}', values: 1x40 }
      - { series: 'leveret_cluster_serving{instance="b"}', values: 1x40 }
      - { series: 'leveret_cluster_serving{instance="c"}', values: 0x40 }
      - { series: 'leveret_cluster_queues_without_leader{instance="a"}', values: 0 900 0 0 2x5 }
      - { series: 'leveret_cluster_queues_without_leader{instance="c"}', values: 900x10 }
    alert_rule_test:
      - { alertname: LeveretQueuesWithoutLeader, eval_time: 3m }
      - alertname: LeveretQueuesWithoutLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: { rabbitmq_cluster: shop, severity: critical }
            exp_annotations:
              summary: Quorum queues in shop have lost their majority
              runbook_url: /user/runbook.md#leveretqueueswithoutleader

  - name: queues that stay short of replicas, whichever node leads them
    interval: 1m
    input_series:
      - { series: 'rabbitmq_identity_info{instance="a", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'rabbitmq_identity_info{instance="b", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'rabbitmq_identity_info{instance="c", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'leveret_cluster_serving{instance="a"}', values: 1x40 }
      - { series: 'leveret_cluster_serving{instance="b"}', values: 1x40 }
      - { series: 'leveret_cluster_serving{instance="c"}', values: 0x40 }
      - { series: 'leveret_cluster_queues_short_of_replicas{instance="a"}', values: 4x19 0x20 }
      - { series: 'leveret_cluster_queues_short_of_replicas{instance="b"}', values: 0x19 4x20 }
    alert_rule_test:
      - { alertname: LeveretQueuesShortOfReplicas, eval_time: 25m }
      - alertname: LeveretQueuesShortOfReplicas
        eval_time: 35m
        exp_alerts:
          - exp_labels: { rabbitmq_cluster: shop, severity: warning }
            exp_annotations:
              summary: Quorum queues in shop have fewer working replicas than they should
              runbook_url: /user/runbook.md#leveretqueuesshortofreplicas

  - name: a lagging replica
    interval: 1m
    input_series:
      - { series: 'rabbitmq_identity_info{instance="a", rabbitmq_cluster="shop"}', values: 1x40 }
      - { series: 'leveret_cluster_replica_lag_entries{instance="a", member="slow"}', values: 0+5000x10 }
      - { series: 'leveret_cluster_member_up{instance="a", member="slow"}', values: 1x10 }
      - { series: 'leveret_cluster_replica_lag_entries{instance="a", member="busy"}', values: 4x10 }
      - { series: 'leveret_cluster_member_up{instance="a", member="busy"}', values: 1x10 }
      - { series: 'leveret_cluster_replica_lag_entries{instance="a", member="down"}', values: 0+5000x10 }
      - { series: 'leveret_cluster_member_up{instance="a", member="down"}', values: 0x10 }
    alert_rule_test:
      - { alertname: LeveretReplicaLagging, eval_time: 4m }
      - alertname: LeveretReplicaLagging
        eval_time: 8m
        exp_alerts:
          - exp_labels: { rabbitmq_cluster: shop, member: slow, severity: warning }
            exp_annotations:
              summary: Replicas on slow in shop stay behind their leaders
              runbook_url: /user/runbook.md#leveretreplicalagging
