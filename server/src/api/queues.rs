//! `/api/queues`

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{delete, get};
use leveret_core::planning::{Declared, MethodPlanner};
use leveret_core::report::{Bottleneck, ConsumerState, QueueReport};
use leveret_core::topology::{Change, QueueDef, QueueKind, Right, json};
use leveret_wire::Method;
use leveret_wire::method::{QueueDeclare, QueueDelete, QueuePurge};
use serde_json::{Value, json};

use super::figures::{self, Details};
use super::listing::{ListQuery, LongList, Object, Row, Rows, Selection, boxed};
use super::view::{Group, Placed, Queues, View, host};
use super::{ApiError, Body, Caller, Result, connections, consumers};
use crate::audit::audit;
use crate::definitions::write;

pub fn routes() -> Router {
    Router::new()
        .route("/queues", get(all))
        .route("/queues/detailed", get(all))
        .route("/queues/{vhost}", get(in_vhost))
        .route("/queues/{vhost}/{queue}", get(one).put(declare).delete(remove))
        .route("/queues/{vhost}/{queue}/contents", delete(purge))
}

/// These describe RabbitMQ's internals. Typed clients fail to parse a queue that lacks them.
const ALWAYS_ZERO: [&str; 9] = [
    "memory",
    "message_bytes_paged_out",
    "message_bytes_persistent",
    "message_bytes_ram",
    "messages_paged_out",
    "messages_persistent",
    "messages_ram",
    "messages_ready_ram",
    "messages_unacknowledged_ram",
];

/// Columns that the topology holds, so that sorting by one needs nothing from the shards.
const DEFINED: [&str; 8] =
    ["name", "vhost", "type", "durable", "auto_delete", "exclusive", "arguments", "policy"];

struct QueueRow<'a> {
    view: &'a View,
    queue: &'a QueueDef,
    group: Option<Group>,
    /// None if the queue's node is silent or it has no leader, and for a moment while its shard has yet to hear of the queue.
    report: Option<QueueReport>,
    /// Whether to leave out all figures but the numbers of messages.
    brief: bool,
    more: Value,
}

impl Row for QueueRow<'_> {
    fn write(&self, object: &mut Object) {
        let Self { view, queue, .. } = *self;
        let host = host(queue, self.group.as_ref());
        let node = view.name_of(host.unwrap_or(queue.home));
        let is_down = host.is_none_or(|host| view.is_silent(host)) && self.report.is_none();
        object.put("name", &queue.name);
        object.put("vhost", &queue.vhost);
        object.put("type", queue.kind.name());
        object.put("durable", queue.durable);
        object.put("auto_delete", queue.auto_delete);
        object.put("exclusive", queue.owner.is_some());
        object.put("internal", false);
        object.put_with("arguments", || write::queue_arguments(queue));
        object.put("policy", queue.policies.regular.as_ref().map(|policy| &policy.name));
        object.put("operator_policy", queue.policies.operator.as_ref().map(|policy| &policy.name));
        object.put_with("effective_policy_definition", || {
            json::from_table(queue.policies.definition().as_table())
        });
        object.put("node", node);
        let lost = self.report.as_ref().map_or(0, |report| report.lost);
        object.put(
            "state",
            if is_down {
                "down"
            } else if lost > 0 {
                "damaged"
            } else {
                "running"
            },
        );
        if lost > 0 {
            object.put("messages_lost", lost);
        }
        let own_shard = (host == Some(view.local())).then_some(queue.address.shard);
        object.put("shard", self.report.as_ref().map(|report| report.shard).or(own_shard));
        match queue.settings.delivery_limit {
            Some(limit) => object.put("delivery_limit", limit),
            None if queue.kind == QueueKind::Quorum => object.put("delivery_limit", "unlimited"),
            None => {}
        }
        if let Some(group) = &self.group {
            object.put("leader", host.map(|_| node));
            object.put_with("members", || view.names_of(group.members()));
            object.put_with("online", || view.names_of(group.online_voters()));
        } else if queue.kind == QueueKind::Quorum && queue.replicas.is_none() {
            object.put("leader", node);
            object.put("members", [node]);
            object.put("online", [node]);
        }
        if let Some(report) = &self.report {
            object.put("messages", report.ready + report.unacked + report.waiting);
            object.put("messages_ready", report.ready);
            object.put("messages_unacknowledged", report.unacked);
            if !self.brief {
                write_figures(report, object);
            }
        }
        self.more.write(object);
    }
}

fn write_figures(report: &QueueReport, object: &mut Object) {
    let growth = Details { rate: figures::growth(&report.rates) };
    object.put("messages_details", &growth);
    object.put("messages_ready_details", &growth);
    object.put("messages_unacknowledged_details", Details { rate: 0.0 });
    object.put("messages_waiting", report.waiting);
    object.put("message_bytes", report.ready_bytes + report.unacked_bytes);
    object.put("message_bytes_ready", report.ready_bytes);
    object.put("message_bytes_unacknowledged", report.unacked_bytes);
    object.put_with("message_stats", || figures::message_stats(&report.counters, &report.rates));
    object.put("consumers", report.consumers);
    object.put("consumer_capacity", report.consumer_capacity);
    object.put("consumer_utilisation", report.consumer_capacity);
    object.put("head_message_timestamp", report.head_timestamp);
    if let Some(since) = report.idle_since {
        object.put_with("idle_since", || figures::date(since));
    }
    object.put("bottleneck", report.bottleneck().name());
    object.put("diagnosis", report.diagnosis.name());
    object.put_with("remedy", || report.diagnosis.remedy());
    object.put("allowed_age_seconds", report.allowed_age.map(|age| age.as_secs_f64()));
    object.put("oldest_ready_age_seconds", report.oldest_ready.map(|age| age.as_secs_f64()));
    object.put("oldest_unacked_age_seconds", report.oldest_unacked.map(|age| age.as_secs_f64()));
    ALWAYS_ZERO.iter().for_each(|key| object.put(key, 0));
}

struct QueueList {
    vhost: Option<String>,
    /// The name of a cause, or `any`.
    bottleneck: Option<String>,
    brief: bool,
}

impl QueueList {
    async fn answer(caller: Caller, query: ListQuery, vhost: Option<String>) -> Result {
        let (bottleneck, brief) = (query.get("bottleneck").map(String::from), query.flag("disable_stats"));
        query.long_list(caller, Self { vhost, bottleneck, brief }).await
    }

    fn row<'a>(
        &self,
        caller: &'a Caller,
        queue: &'a QueueDef,
        group: Option<Group>,
        report: Option<QueueReport>,
    ) -> QueueRow<'a> {
        QueueRow { view: &caller.view, queue, group, report, brief: self.brief, more: Value::Null }
    }

    fn has_wanted_bottleneck(&self, report: &QueueReport) -> bool {
        self.bottleneck.as_deref().is_none_or(|wanted| match wanted {
            "any" => report.bottleneck() != Bottleneck::None,
            name => name == report.bottleneck().name(),
        })
    }
}

impl LongList for QueueList {
    type Key = Arc<QueueDef>;

    fn order(a: &Self::Key, b: &Self::Key) -> Ordering {
        (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name))
    }

    async fn offer_all(&self, caller: &Caller, selection: &mut Selection<Self::Key>) -> Result<()> {
        let vhosts = caller.vhosts_in(self.vhost.as_deref())?;
        caller.view.note_absent_nodes().await;
        if self.bottleneck.is_none() && selection.sort_column().is_none_or(|name| DEFINED.contains(&name)) {
            for queue in vhosts.iter().flat_map(|vhost| vhost.queues()) {
                selection.offer(&self.row(caller, queue, None, None), queue.clone());
            }
            return Ok(());
        }
        let queues: Vec<_> = vhosts
            .iter()
            .flat_map(|vhost| vhost.queues())
            .filter(|_| caller.topology.cluster_id().is_some())
            .cloned()
            .collect();
        let mut groups = caller.view.groups_of(&queues).await?;
        let mut heard = BTreeSet::new();
        let offer = |Placed { node, item: report }: Placed<QueueReport>| {
            heard.insert(node);
            // Only the first report of a replicated queue finds its group, since two nodes may report it in a failover.
            let group = groups.remove(&report.id);
            if vhosts.binary_search_by_key(&&report.vhost, |vhost| vhost.name()).is_ok()
                && self.has_wanted_bottleneck(&report)
                && let Some(queue) = caller.topology.queue(report.id)
                && queue.replicas.is_some() == group.is_some()
            {
                selection.offer(&self.row(caller, queue, group, Some(report)), queue.clone());
            }
        };
        caller.view.survey(Queues, offer).await?;
        for queue in queues.iter().filter(|_| self.bottleneck.is_none()) {
            let group = groups.remove(&queue.address.id);
            let is_unheard = caller.view.is_silent(queue.home) && !heard.contains(&queue.home);
            if group.is_some() || queue.replicas.is_none() && is_unheard {
                selection.offer(&self.row(caller, queue, group, None), queue.clone());
            }
        }
        Ok(())
    }

    async fn rows<'a>(&'a self, caller: &'a Caller, queues: &'a [Self::Key]) -> Result<Rows<'a>> {
        let mut groups = caller.view.groups_of(queues).await?;
        let mut reports = caller.view.queue_reports(queues, &groups).await?;
        Ok(boxed(queues.iter().map(|queue| {
            self.row(caller, queue, groups.remove(&queue.address.id), reports.remove(&queue.address.id))
        })))
    }
}

async fn all(caller: Caller, query: ListQuery) -> Result {
    QueueList::answer(caller, query, None).await
}

async fn in_vhost(caller: Caller, query: ListQuery, Path(vhost): Path<String>) -> Result {
    caller.vhost(&vhost)?;
    QueueList::answer(caller, query, Some(vhost)).await
}

/// A queue can be shown, or deleted, even if its node is silent or it has no leader.
async fn look_up(caller: &Caller, queue: &Arc<QueueDef>) -> Result<(Option<Group>, Option<QueueReport>)> {
    let queues = std::slice::from_ref(queue);
    let groups = caller.view.groups_of(queues).await?;
    let reports = caller.view.queue_reports(queues, &groups).await?;
    Ok((groups.into_values().next(), reports.into_values().next()))
}

async fn one(caller: Caller, query: ListQuery, Path((vhost, name)): Path<(String, String)>) -> Result {
    let queue = caller.vhost(&vhost)?.queue(&name).ok_or_else(ApiError::missing)?;
    let (group, report) = look_up(&caller, queue).await?;
    let consumers = caller.view.consumers_of(queue, group.as_ref()).await?;
    let active = consumers.iter().find(|consumer| consumer.state == ConsumerState::Active);
    let mut more = json!({
        "consumer_details": consumers::describe(&caller, &consumers).await?,
        "exclusive_consumer_tag": consumers.iter().find(|consumer| consumer.exclusive).map(|consumer| &consumer.tag),
        "single_active_consumer_tag": active.filter(|_| queue.settings.single_active_consumer).map(|one| &one.tag),
        "deliveries": [],
        "incoming": [],
    });
    if let Some(owner) = queue.owner
        && let Some(owner) = caller.view.connections(vec![(queue.home, owner)]).await?.into_values().next()
    {
        more["owner_pid_details"] = connections::details(&owner);
    }
    query.one(&QueueRow { view: &caller.view, queue, group, report, brief: false, more })
}

async fn declare(
    caller: Caller,
    Path((vhost, name)): Path<(String, String)>,
    Body(body): Body,
) -> Result<StatusCode> {
    let session = caller.session(&vhost)?;
    let arguments = body.table("arguments")?.unwrap_or_default();
    let declare = QueueDeclare {
        queue: &name.replace(['\r', '\n'], ""),
        durable: body.flag("durable")?.unwrap_or(false),
        auto_delete: body.flag("auto_delete")?.unwrap_or(false),
        arguments: arguments.as_table(),
        ..QueueDeclare::default()
    };
    body.allow("exclusive", false);
    // A broker that is alone only warns of another name, since tools fill in that of the RabbitMQ that it replaced.
    let node = if caller.topology.cluster_id().is_some() { body.text("node")? } else { None };
    body.allow("node", &*caller.node.name);
    // Only the argument or the vhost's default chooses the type, as in RabbitMQ.
    let default_type = &caller.vhost(&vhost)?.info().default_queue_type;
    let named_type = arguments.as_table().get("x-queue-type").and_then(|kind| kind.as_str());
    body.allow("type", named_type.unwrap_or(default_type));
    match MethodPlanner::new(&caller.topology, &session)?.declare_queue(&declare, false)? {
        Declared::Existing(queue) => {
            body.ignore_new_arguments(arguments.as_table(), &write::queue_arguments(&queue));
            caller.actor().note_recorded();
            Ok(StatusCode::NO_CONTENT)
        }
        Declared::New(mut change) => {
            if let (Change::DeclareQueue { queue, .. }, Some(node)) = (&mut change, node) {
                queue.home = Some(caller.running_node(node).await?);
            }
            caller.change([change]).await.map(|_| StatusCode::CREATED)
        }
    }
}

async fn remove(
    caller: Caller,
    query: ListQuery,
    Path((vhost, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    caller.vhost(&vhost)?.queue(&name).ok_or_else(ApiError::missing)?;
    let session = caller.session(&vhost)?;
    let queue = session.find_queue(&caller.topology, &name, Right::Configure)?;
    let (if_empty, if_unused) = (query.flag("if-empty"), query.flag("if-unused"));
    let (_, report) = look_up(&caller, queue).await?;
    let messages = report.map(|report| report.ready + report.unacked + report.waiting);
    let record = || audit!(caller.actor(), "queue deleted", vhost, queue = name, messages);
    if if_empty || if_unused {
        let mut client = caller.connect(&session).await?;
        client.call(&QueueDelete { queue: &name, if_empty, if_unused, nowait: false }).await?;
        record();
        client.close().await?;
    } else {
        caller.engine().control().submit(vec![Change::DeleteQueue(queue.address.id)]).await?;
        record();
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn purge(caller: Caller, Path((vhost, name)): Path<(String, String)>) -> Result<StatusCode> {
    caller.vhost(&vhost)?.queue(&name).ok_or_else(ApiError::missing)?;
    let mut client = caller.connect(&caller.session(&vhost)?).await?;
    let reply = client.call(&QueuePurge { queue: &name, nowait: false }).await?;
    if let Method::QueuePurgeOk(purged) = reply.method() {
        audit!(caller.actor(), "queue purged", vhost, queue = name, messages = purged.message_count);
    }
    client.close().await?;
    Ok(StatusCode::NO_CONTENT)
}
