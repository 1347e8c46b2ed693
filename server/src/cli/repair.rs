//! `leveret verify` and `leveret repair`: what is wrong in a data directory, and what mending it costs.

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};

use anyhow::{Context, Result, bail, ensure};
use leveret_core::store::{Damage, Orphans};
use leveret_engine::disk::{self, Inspection};

use super::flags::Flags;

/// Fails if anything is damaged or missing.
pub fn verify(flags: &Flags) -> Result<()> {
    let path = flags.to_config()?.data_dir;
    let inspection = disk::verify(&path)?;
    print(&describe(&inspection, "a repair would lose")?);
    inspection.topology?;
    if inspection.lost_topology || !inspection.messages.is_empty() {
        bail!("{} is damaged or incomplete. Nothing was changed", path.display());
    }
    print(&format!("Nothing in {} is damaged or missing.\n", path.display()));
    Ok(())
}

/// Fails if anything was lost, although the broker can then start.
pub fn repair(flags: &Flags) -> Result<()> {
    let config = flags.to_config()?;
    let path = &config.data_dir;
    let inspection = disk::repair(path, &config.topology_defaults())?;
    print(&describe(&inspection, "lost")?);
    if inspection.is_member
        && (inspection.topology.is_err() || inspection.lost_topology || !inspection.messages.is_empty())
    {
        print(
            "This node will rejoin its cluster under a new id, and get the topology and its replicas from the others.\n",
        );
        ensure!(
            !inspection.messages.has_loss(),
            "{} is repaired, but not everything in it could be kept",
            path.display()
        );
        return Ok(());
    }
    inspection.topology.context("the messages are in order, but the topology is beyond repair")?;
    if inspection.messages.is_empty() && !inspection.lost_topology {
        print(&format!("Nothing in {} is damaged, and nothing was changed.\n", path.display()));
        return Ok(());
    }
    print("Everything else was kept. The broker can start again.\n");
    if inspection.lost_topology || inspection.messages.has_loss() {
        bail!("{} is repaired, but not everything in it could be kept", path.display());
    }
    Ok(())
}

/// A failure to print is ignored, so that a reader such as `head` cannot change the exit status.
fn print(text: &str) {
    _ = io::stdout().write_all(text.as_bytes());
}

/// `lost` introduces the cost of each finding.
fn describe(inspection: &Inspection, lost: &str) -> Result<String, fmt::Error> {
    let name_of = |id| {
        let queue = inspection.topology.as_ref().ok()?.queue(id)?;
        Some(format!("queue {:?} in vhost {:?}", queue.name, queue.vhost))
    };
    let mut report = String::new();
    if inspection.lost_topology {
        writeln!(report, "topology.redb is missing")?;
    }
    if inspection.lost_topology && !inspection.is_member {
        writeln!(report, "  {lost}: every vhost, user, policy, exchange, queue and binding")?;
    }
    for Damage { path, bytes, set_aside, loss } in &inspection.messages.damage {
        if bytes.is_empty() {
            writeln!(report, "{path} is missing, or cut short")?;
        } else {
            writeln!(report, "{path} is damaged or missing within bytes {} to {}", bytes.start, bytes.end)?;
        }
        if let Some(copy) = set_aside {
            writeln!(report, "  set aside: {copy}")?;
        }
        writeln!(report, "  {lost}: {}", loss.describe(name_of))?;
    }
    for Orphans { queue, count, set_aside } in &inspection.messages.orphans {
        writeln!(
            report,
            "topology.redb neither has the queue with id {} nor records it as deleted",
            queue.0
        )?;
        if let Some(copy) = set_aside {
            writeln!(report, "  set aside: {copy}")?;
        }
        writeln!(report, "  {lost}: {count} message(s) of that queue")?;
    }
    Ok(report)
}
