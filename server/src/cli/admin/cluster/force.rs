//! `leveret cluster force`, which gives up a guarantee in order to serve again.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::status::Status;
use crate::cli::admin::printer::{Column, Printer, table_text};
use crate::cli::admin::prompt::agrees;
use crate::cli::admin::remote::Remote;
use crate::text::printable;

const STALLED: &str = "leveret/cluster/stalled-queues";
const COLUMNS: &[Column] =
    &[("VHOST", "vhost"), ("NAME", "name"), ("TYPE", "type"), ("GOES ON FROM THE COPY ON", "fullest_copy")];
/// The API limits the values in a request's body.
const QUEUES_PER_REQUEST: usize = 1000;
const NOT_AGREED: &str = "nothing was changed; bring the absent nodes back, or give --yes";

pub fn force_node(remote: &Remote, printer: Printer, is_agreed: bool) -> Result<()> {
    let status = Status::of_cluster(remote)?;
    if let Some(refusal) = &status.force_refusal {
        let hint = if status.serving {
            ". For a queue without a majority, give --queue or --all-queues"
        } else {
            ""
        };
        bail!("{}{hint}", printable(refusal));
    }
    let absent = status.members.iter().filter(|member| !member.running && member.name != status.node);
    let absent = printable(&absent.map(|member| &*member.name).collect::<Vec<_>>().join(", ")).to_string();
    eprintln!(
        "'{}' will go on without a majority of its cluster. Absent: {absent}.\n\
         Confirmed changes to vhosts, users, policies, exchanges, queues and bindings that only those nodes know of\n\
         will be lost, with the messages of such queues. If those nodes are in fact running, all that they change\n\
         from now on will be lost too, once they are back in touch.",
        printable(&status.node)
    );
    ensure!(is_agreed || agrees()?, NOT_AGREED);
    let forced = remote.post("leveret/cluster/force", b"");
    // A node that was rejoining starts again at once, and may not get its answer out first.
    if !Status::wait_until(remote, |now| now.serving || forced.is_err() && now.force_refusal.is_some())?
        .serving
    {
        forced?;
        bail!("the node was forced, but does not serve yet; see its log");
    }
    let hint = match remote.list(STALLED)?.len() {
        0 => String::new(),
        count => format!(
            " {count} queue(s) still lack a majority of their own. Start the nodes that you can, and then give --all-queues."
        ),
    };
    printer.done(&format!("'{}' serves clients again.{hint}", status.node))
}

/// `only` is a vhost and a name.
pub fn force_queues(
    remote: &Remote,
    printer: Printer,
    only: Option<(String, String)>,
    is_agreed: bool,
) -> Result<()> {
    let status = Status::of_cluster(remote)?;
    ensure!(
        status.serving,
        "the cluster itself has no majority; see `leveret cluster force` without a queue"
    );
    let mut queues = remote.list(STALLED)?;
    if let Some((vhost, name)) = only {
        queues.retain(|queue| queue["vhost"] == vhost && queue["name"] == name);
        ensure!(!queues.is_empty(), "vhost '{vhost}' has no queue '{name}' that lacks a majority");
    } else if queues.is_empty() {
        return printer.done("No queue lacks a majority.");
    }
    let (count, without_copy) =
        (queues.len(), queues.iter().filter(|queue| queue["fullest_copy"].is_null()).count());
    eprintln!(
        "{}\nConfirmed messages that only the absent replicas have will be lost, and acked ones may be delivered again.\n\
         The absent replicas will be emptied when they return.",
        table_text(&Value::from(&queues[..]), COLUMNS)
    );
    if without_copy > 0 {
        eprintln!(
            "No running node has a copy of {without_copy} of these queues. They will lose ALL their messages."
        );
    }
    ensure!(is_agreed || agrees()?, NOT_AGREED);
    let mut forced = 0;
    for queues in queues.chunks(QUEUES_PER_REQUEST) {
        let done =
            remote.post(&format!("{STALLED}/force"), json!({"queues": queues}).to_string().as_bytes())?;
        forced += done.as_array().map_or(0, Vec::len);
    }
    ensure!(
        forced == count,
        "{forced} of {count} queue(s) were forced; a node has come or gone, so look at the rest again"
    );
    printer.done(&format!("Forced {count} queue(s)."))
}
