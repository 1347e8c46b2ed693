//! Removing a queue. Clients find it gone at once, but it first sends the dead letters that it owes.

use super::Shard;
use crate::hosted::Hosted;
use crate::types::QueueId;

impl Shard {
    /// Does nothing if the queue does not live here.
    pub(super) fn remove_queue(&mut self, id: QueueId) {
        let cx = &mut self.cx;
        if let Some(remote) = &mut self.remote {
            if let Some(queue) = self.hosted.wake(id).and_then(Hosted::as_queue_mut) {
                queue.doubt_uncommitted_letters(&mut cx.store);
            }
            remote.replicated.remove(id, cx);
        }
        match self.hosted.remove(id) {
            Some(Hosted::Queue(mut queue)) => {
                cx.shard.stats.queues_deleted += 1;
                queue.count_abandoned_letters();
                queue.close(cx);
                if queue.owes_dead_letters(&cx.shard.topology) {
                    queue.drop_messages(&mut cx.store);
                    self.closed_queues.insert(id, queue);
                } else {
                    queue.discard(cx);
                }
            }
            Some(Hosted::Delay(exchange)) => {
                cx.shard.stats.unroutable_dropped += exchange.len();
                exchange.discard(&mut cx.shard.budget, &mut cx.store);
            }
            None => {}
        }
    }

    pub(super) fn advance_closed_queues(&mut self) {
        let cx = &mut self.cx;
        for _ in 0..self.closed_queues.woken() {
            let Some(id) = self.closed_queues.next_woken() else { break };
            let (mut has_more, mut owes) = (false, false);
            self.closed_queues.run(id, |queue| {
                has_more = queue.forward_dead_letters(cx);
                owes = queue.owes_dead_letters(&cx.shard.topology);
                None
            });
            if !owes && let Some(queue) = self.closed_queues.remove(id) {
                queue.discard(cx);
            } else if has_more {
                self.closed_queues.wake(id);
            }
        }
    }
}
