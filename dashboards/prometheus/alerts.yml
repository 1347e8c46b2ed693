# Each alert has a test in alerts.test.yml, and an entry under its name in docs/runbook.md.
# The broker makes each diagnosis, and these rules decide only how long it must last.
# The links need Prometheus to serve the runbook, as compose.yml has it do. docs/monitoring.md shows how to change them.
groups:
  # A queue's series move to another node with its leader. So these alerts name the broker and not the node, and keep
  # firing while a new leader makes its own diagnosis.
  - name: leveret-queues
    rules:
      - record: leveret:node
        expr: group by (job, instance, rabbitmq_cluster) (rabbitmq_identity_info)

      - alert: LeveretJobsFailing
        expr: |
          max without (instance, pod) ((
            avg_over_time(leveret_queue_bottleneck{cause="failing", queue!="_other"}[5m]) > 0.6
          ) * on (job, instance) group_left (rabbitmq_cluster) leveret:node)
        for: 3m
        keep_firing_for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Most deliveries from {{ $labels.queue }} in {{ $labels.vhost }} come back or are rejected"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretjobsfailing"

      - alert: LeveretMessagesDiscarded
        expr: |
          max without (instance, pod) ((
            sum without (reason) (increase(leveret_queue_discarded_total{reason!="purged", queue!="_other"}[5m]))
              > clamp_min(0.05 * increase(leveret_queue_published_total[5m]), 10)
          ) * on (job, instance) group_left (rabbitmq_cluster) leveret:node)
        for: 2m
        keep_firing_for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} is discarding over 5% of its messages"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretmessagesdiscarded"

      - alert: LeveretMessagesDiverted
        expr: |
          max without (instance, pod) ((
            sum without (reason) (
              increase(leveret_queue_dead_lettered_total{reason=~"expired|maxlen", queue!="_other"}[5m])
                - increase(leveret_queue_discarded_total[5m])
            ) > clamp_min(0.25 * increase(leveret_queue_published_total[5m]), 10)
            unless ignoring (diagnosis) max_over_time(leveret_queue_diagnosis{diagnosis="delaying"}[5m])
          ) * on (job, instance) group_left (rabbitmq_cluster) leveret:node)
        for: 10m
        keep_firing_for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} dead-letters over 25% of its messages unhandled"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretmessagesdiverted"

      - alert: LeveretConsumerStalled
        # Before a queue's first ack, nobody knows how long its jobs take. And while nothing waits, there is no hurry.
        expr: |
          max without (instance, pod) ((
            leveret_queue_bottleneck{cause="stalled"} == 1 and ignoring (cause) (
              leveret_queue_longest_ack_seconds > 0
                and leveret_queue_messages_ready + leveret_queue_messages_unacked > leveret_queue_consumers
              or leveret_queue_oldest_unacked_age_seconds > leveret_queue_allowed_age_seconds
            )
          ) * on (job, instance) group_left (rabbitmq_cluster) leveret:node)
        for: 5m
        keep_firing_for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Consumers of {{ $labels.queue }} in {{ $labels.vhost }} hold messages and have stopped acking"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretconsumerstalled"

      - alert: LeveretForgottenAcks
        expr: |
          max without (instance, pod) ((
            leveret_queue_bottleneck{cause="forgotten_acks"} == 1
            and ignoring (cause) leveret_queue_oldest_unacked_age_seconds > leveret_queue_allowed_age_seconds
          ) * on (job, instance) group_left (rabbitmq_cluster) leveret:node)
        for: 5m
        keep_firing_for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A consumer of {{ $labels.queue }} in {{ $labels.vhost }} leaves some messages unacked"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretforgottenacks"

      - alert: LeveretNoConsumers
        expr: |
          max without (instance, pod) ((
            leveret_queue_bottleneck{cause="no_consumers"} == 1
            and ignoring (cause) leveret_queue_overdue_seconds > 0
            and ignoring (cause, diagnosis) leveret_queue_diagnosis{diagnosis="no_consumers"}
          ) * on (job, instance) group_left (rabbitmq_cluster) leveret:node)
        for: 1m
        keep_firing_for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has overdue messages and no consumers"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretnoconsumers"

      - alert: LeveretMessagesOverdue
        # This catches whatever keeps messages waiting, and stays quiet when an alert above has named the cause.
        expr: |
          max without (instance, pod) ((
            leveret_queue_overdue_seconds{queue!="_other"} > 0
          ) * on (job, instance) group_left (rabbitmq_cluster) leveret:node)
          unless on (job, rabbitmq_cluster, vhost, queue)
            ALERTS{alertname=~"Leveret(JobsFailing|ConsumerStalled|NoConsumers)", alertstate="firing"}
        for: 2m
        keep_firing_for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Messages in {{ $labels.queue }} in {{ $labels.vhost }} wait for longer than they may"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretmessagesoverdue"

      - alert: LeveretOtherQueuesInTrouble
        expr: leveret_other_queues_in_trouble > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has queues in trouble that have no metrics of their own"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretotherqueuesintrouble"

  # RabbitMQ and other programs export some of these families too, so those rules ask for Leveret's own beside them.
  - name: leveret-broker
    rules:
      - alert: LeveretDown
        expr: up{job="leveret"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretdown"

      - alert: LeveretRestarted
        expr: changes(process_start_time_seconds[15m]) > 0 and on (job, instance) leveret_build_info
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has restarted"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretrestarted"

      - alert: LeveretMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark == 1 and on (job, instance) leveret_build_info
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is short of memory and blocks publishers"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretmemoryalarm"

      - alert: LeveretMemoryFilling
        # Under load memory rises at first and then levels off, so a trend counts only near the limit.
        expr: |
          predict_linear(rabbitmq_process_resident_memory_bytes[15m], 3600) > rabbitmq_resident_memory_limit_bytes
          and rabbitmq_process_resident_memory_bytes > 0.6 * rabbitmq_resident_memory_limit_bytes
          and on (job, instance) leveret_build_info
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "At this pace {{ $labels.instance }} runs short of memory within an hour"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretmemoryfilling"

      - alert: LeveretDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark == 1 and on (job, instance) leveret_build_info
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is short of disk space and blocks publishers"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretdiskalarm"

      - alert: LeveretDiskFilling
        # One sudden fall leaves the 10 minutes before it has lasted for 10, and so does not fire.
        expr: |
          predict_linear(rabbitmq_disk_space_available_bytes[10m], 4 * 3600) < rabbitmq_disk_space_available_limit_bytes
          and on (job, instance) leveret_build_info
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "At this pace {{ $labels.instance }} runs short of disk space within 4 hours"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretdiskfilling"

      - alert: LeveretDamagedMessages
        expr: sum without (shard) (increase(leveret_damaged_blocks_total[60m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost messages that were damaged on disk"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretdamagedmessages"

      - alert: LeveretShardSaturated
        expr: rate(leveret_shard_busy_seconds_total[5m]) + rate(leveret_shard_starved_seconds_total[5m]) > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is over 90% busy"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretshardsaturated"

  # A node without a majority finds all the others down, so only the view of those that serve counts.
  - name: leveret-cluster
    rules:
      - alert: LeveretNoMajority
        expr: leveret_cluster_serving == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach a majority of its cluster, and serves no clients"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretnomajority"

      - alert: LeveretNodeDown
        expr: |
          max without (instance, pod) ((
            leveret_cluster_member_up == 0 and on (job, instance) leveret_cluster_serving == 1
          ) * on (job, instance) group_left (rabbitmq_cluster) leveret:node)
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.member }} is out of reach in {{ $labels.rabbitmq_cluster }}"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretnodedown"

      - alert: LeveretQueuesWithoutLeader
        expr: |
          max without (instance, pod) ((
            leveret_cluster_queues_without_leader > 0 and on (job, instance) leveret_cluster_serving == 1
          ) * on (job, instance) group_left (rabbitmq_cluster) leveret:node)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Quorum queues in {{ $labels.rabbitmq_cluster }} have lost their majority"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretqueueswithoutleader"

      - alert: LeveretQueuesShortOfReplicas
        expr: |
          max without (instance, pod) ((
            leveret_cluster_queues_short_of_replicas > 0 and on (job, instance) leveret_cluster_serving == 1
          ) * on (job, instance) group_left (rabbitmq_cluster) leveret:node)
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Quorum queues in {{ $labels.rabbitmq_cluster }} have fewer working replicas than they should"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretqueuesshortofreplicas"

      - alert: LeveretReplicaLagging
        expr: |
          max without (instance, pod) ((
            leveret_cluster_replica_lag_entries > 100 and leveret_cluster_member_up == 1
          ) * on (job, instance) group_left (rabbitmq_cluster) leveret:node)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Replicas on {{ $labels.member }} in {{ $labels.rabbitmq_cluster }} stay behind their leaders"
          runbook_url: "{{ $externalURL }}/user/runbook.md#leveretreplicalagging"
