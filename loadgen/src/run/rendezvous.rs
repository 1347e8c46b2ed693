//! Lets several instances of the generator start together, with nothing between them but the broker.
//!
//! Each subscribes to one empty queue, and watches that queue's number of consumers.

use std::sync::atomic::{AtomicBool, Ordering};

use leveret_wire::method::{BasicConsume, QueueDeclare};

use crate::client::Admin;
use crate::clock::{self, MILLISECOND, nanos};
use crate::{Endpoint, Error, Scenario};

/// Returns once all have come. The connection must stay open, or a slower instance would miss this one.
pub(super) fn await_instances<'a>(
    scenario: &Scenario,
    endpoints: &'a [Endpoint],
    stop: &AtomicBool,
) -> Result<Admin<'a>, Error> {
    let queue = &format!("loadgen-instances-{:.50}", scenario.name);
    let mut admin = Admin::connect(endpoints)?;
    admin.call(&QueueDeclare { queue, durable: true, auto_delete: true, ..Default::default() })?;
    admin.call(&BasicConsume { queue, consumer_tag: "0", ..Default::default() })?;
    let deadline = clock::now() + nanos(scenario.instance_timeout);
    loop {
        let present = admin.find_queue(queue)?.map_or(0, |state| state.consumers as usize);
        if present >= scenario.instances {
            return Ok(admin);
        }
        if clock::pause_until(clock::now() + 10 * MILLISECOND) >= deadline || stop.load(Ordering::Relaxed) {
            let (expected, name) = (scenario.instances, &scenario.name);
            return Err(Error::System(format!(
                "only {present} of the {expected} instances of {name:?} came"
            )));
        }
    }
}
