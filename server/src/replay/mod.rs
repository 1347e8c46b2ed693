//! Moving dead letters back to the queues that they died in.
//!
//! A letter is acked only after its copy is confirmed, so a crash may duplicate one but never loses it. A letter
//! with nowhere to go is copied to the back of its own queue instead. Requeueing would count against that
//! queue's delivery limit, and enough replays would then drop it.
//!
//! A replay of chosen letters takes none. It reads them where they are, and removes each once its copy is
//! confirmed, so all the others keep their places and ages.
//!
//! A copy goes through the default exchange, so that it reaches one queue only, but it is delivered under its
//! [`OriginalAddress`].

mod choice;
mod letter;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{FromRequest, Path, Request};
use axum::routing::post;
use axum::{Json, Router};
use leveret_core::report::Browse;
use leveret_core::routing::Route;
use leveret_core::topology::{Name, Overflow, QueueAddress, Right, Vhost};
use leveret_core::types::OriginalAddress;
use leveret_engine::Stopped;
use leveret_wire::{Properties, TableBuf, Value};
use serde::{Deserialize, Serialize};

use self::choice::Choice;
use self::letter::{Letter, Origin};
use crate::api::view::{Question, View};
use crate::api::{ApiError, Caller, session_of};
use crate::audit::audit;
use crate::browse::{self, MessageId};
use crate::client::{ClientError, Content, InProcessClient, MAX_PROPERTY_BYTES, Privilege, PublishResult};
use crate::death::Cause;

/// The letters that share one wait for confirms.
const BATCH_LETTERS: usize = 256;
const BATCH_BYTES: usize = 1 << 20;
/// After this long a request answers with what is left to do.
const WORKING_TIME: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ReplayOptions {
    /// Where all letters go, whichever queue they died in.
    pub to: Option<String>,
    pub count: Option<u64>,
    /// Only the letters that last died of this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// Only these letters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ids: Option<Vec<MessageId>>,
    /// What the last answer gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<Browse>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct ReplayProgress {
    pub moved: u64,
    /// How many stayed, by cause.
    pub kept: BTreeMap<String, u64>,
    /// The `count` with which to ask again.
    pub remaining: u64,
    /// With which to ask again, if some of the chosen letters may be left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<Browse>,
}

pub fn routes() -> Router {
    Router::new().route("/api/leveret/queues/{vhost}/{queue}/replay", post(replay))
}

async fn replay(
    caller: Caller,
    Path((vhost, queue)): Path<(String, String)>,
    request: Request,
) -> Result<Json<ReplayProgress>, ApiError> {
    // Whatever can be refused is refused before a letter is taken, since putting one back is not free.
    let (session, topology) = (caller.session(&vhost)?, &caller.topology);
    let def = session.find_queue(topology, &queue, Right::Read)?;
    Route::default().resolve(topology, &session, b"", queue.as_bytes(), &Properties::default())?;
    let options = match &Bytes::from_request(request, &()).await?[..] {
        [] => ReplayOptions::default(),
        body => serde_json::from_slice(body).map_err(|error| ApiError::bad_request(error.to_string()))?,
    };
    Choice::of(&options)?;
    if let Some(to) = options.to.as_ref().filter(|to| topology.queue_named(&vhost, to).is_none()) {
        return Err(ApiError::bad_request(format!("there is no queue '{to}' to move them to")));
    }
    if !caller.alarms().is_empty() {
        return Err(ClientError::Blocked("a memory or disk alarm is on".into()).into());
    }

    let home = caller.view.host_of(def).await?;
    let (vhost, to) = (&*session.vhost, options.to.clone());
    let at_home =
        ReplayAtHome { user: caller.user.clone(), vhost: vhost.into(), queue: queue.clone(), options };
    let replayed = caller.view.ask(home, at_home).await.unwrap_or_else(|unanswered| Err(unanswered.into()));
    match &replayed {
        Ok(ReplayProgress { moved, kept, .. }) => {
            let kept: u64 = kept.values().sum();
            audit!(caller.actor(), "dead letters replayed", vhost, queue, to, moved, kept);
        }
        Err(_) => audit!(caller.actor(), "replay stopped midway", vhost, queue, to),
    }
    Ok(Json(replayed?))
}

/// A replay runs on the node that has or leads its queue, where it can read letters in place and take turns with others that do.
#[derive(Deserialize, Serialize)]
pub struct ReplayAtHome {
    user: Name,
    vhost: Name,
    queue: String,
    options: ReplayOptions,
}

impl Question for ReplayAtHome {
    const NAME: &str = "replay";
    const LIMIT: Duration = Duration::from_mins(1);
    type Answer = Result<ReplayProgress, ApiError>;

    async fn answer(self, here: &View) -> Result<Self::Answer, Stopped> {
        Ok(self.run(here).await)
    }
}

impl ReplayAtHome {
    async fn run(&self, view: &View) -> Result<ReplayProgress, ApiError> {
        let (Self { user, vhost, queue, options }, topology) = (self, &view.topology);
        let session = session_of(topology, user, vhost)?;
        let address = session.find_queue(topology, queue, Right::Read)?.address;
        let choice = Choice::of(options)?;
        let client = InProcessClient::attach(&view.node.engine, user, vhost, Privilege::Replay).await?;
        let own_user_id = Some(&**user).filter(|_| !session.may_impersonate(topology));
        let vhost = topology.vhost(vhost).ok_or_else(ApiError::missing)?;
        let replay = Replay { view, vhost, client, queue, address, own_user_id };
        let Some(choice) = choice else { return Ok(replay.run(options).await?) };
        let _turn = view.node.replay_turns.take().await;
        replay.run_chosen(choice, options.to.as_deref()).await
    }
}

struct Replay<'a> {
    view: &'a View,
    vhost: &'a Vhost,
    client: InProcessClient,
    queue: &'a str,
    address: QueueAddress,
    /// The only `user_id` that the client may publish with. `None` for an impersonator.
    own_user_id: Option<&'a str>,
}

impl Replay<'_> {
    async fn run(mut self, options: &ReplayOptions) -> Result<ReplayProgress, ClientError> {
        // Letters that are kept, or that die again at once, come in behind these and are not taken twice.
        let remaining =
            u64::from(self.client.counts(self.queue).await?.ready).min(options.count.unwrap_or(u64::MAX));
        let mut progress = ReplayProgress { remaining, ..ReplayProgress::default() };
        let start = Instant::now();
        while progress.remaining > 0 && start.elapsed() < WORKING_TIME {
            let letters = self.take_batch(&mut progress.remaining).await?;
            self.move_batch(&letters, options.to.as_deref(), &mut progress).await?;
        }
        self.client.close().await?;
        Ok(progress)
    }

    async fn run_chosen(mut self, choice: Choice<'_>, to: Option<&str>) -> Result<ReplayProgress, ApiError> {
        let (mut progress, mut rest, start) = (ReplayProgress::default(), choice.browse(), Instant::now());
        while !rest.is_finished() && start.elapsed() < WORKING_TIME {
            let step = browse::read_on(&self.view.node.engine, self.address, &mut rest, usize::MAX).await?;
            let chosen = step.into_iter().filter(|message| choice.includes(message));
            self.move_batch(&Vec::from_iter(chosen.map(Letter::from)), to, &mut progress).await?;
        }
        self.client.close().await?;
        Ok(ReplayProgress { resume: Some(rest).filter(|rest| !rest.is_finished()), ..progress })
    }

    async fn take_batch(&mut self, remaining: &mut u64) -> Result<Vec<Letter>, ClientError> {
        let (mut letters, mut bytes) = (Vec::new(), 0);
        while *remaining > 0 && letters.len() < BATCH_LETTERS && bytes < BATCH_BYTES {
            let Some(letter) = self.client.get(self.queue).await? else {
                // `x-max-unacked` holds the rest back until these are acked.
                if letters.is_empty() {
                    *remaining = 0;
                }
                break;
            };
            *remaining -= 1;
            bytes += letter.body.len();
            letters.push(letter.into());
        }
        Ok(letters)
    }

    async fn move_batch(
        &mut self,
        letters: &[Letter],
        to: Option<&str>,
        progress: &mut ReplayProgress,
    ) -> Result<(), ClientError> {
        let (mut by_target, mut kept) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for letter in letters {
            match to.or_else(|| letter.died_in()) {
                Some(target) => by_target.entry(target).or_default().push(letter),
                None => kept.push((letter, "no x-death header names a queue".into())),
            }
        }
        for (target, letters) in by_target {
            for (&letter, outcome) in letters.iter().zip(self.move_to(target, &letters).await?) {
                match outcome {
                    PublishResult::Accepted => progress.moved += 1,
                    PublishResult::Unroutable => kept.push((letter, format!("there is no queue '{target}'"))),
                    PublishResult::Rejected => kept.push((letter, format!("the queue '{target}' is full"))),
                }
            }
        }

        let mut staying: Vec<_> =
            kept.iter().map(|&(letter, _)| letter).filter(|letter| letter.tag().is_some()).collect();
        staying.sort_by_key(|letter| letter.tag());
        // A letter that even its own queue refuses stays unacked, and returns when the client closes.
        self.copy_and_ack(self.queue, &staying, Letter::present_address).await?;
        for (_, cause) in kept {
            *progress.kept.entry(cause).or_default() += 1;
        }
        Ok(())
    }

    /// Moves letters for as long as the target has room, which its consumers may make meanwhile.
    async fn move_to(
        &mut self,
        target: &str,
        letters: &[&Letter],
    ) -> Result<Vec<PublishResult>, ClientError> {
        let mut outcomes = Vec::new();
        while outcomes.len() < letters.len() {
            let rest = &letters[outcomes.len()..];
            match self.how_many_fit(target, rest).await {
                0 => outcomes.resize(letters.len(), PublishResult::Rejected),
                count => outcomes
                    .extend(self.copy_and_ack(target, &rest[..count], Letter::address_at_death).await?),
            }
        }
        Ok(outcomes)
    }

    /// A full `drop-head` queue confirms a copy and destroys an older message, so it must not be sent one.
    /// Any other queue refuses what it has no room for.
    async fn how_many_fit(&self, target: &str, letters: &[&Letter]) -> usize {
        let queue = self.vhost.queue(target).filter(|queue| queue.settings.overflow == Overflow::DropHead);
        let Some(queue) = queue else { return letters.len() };
        let report = match self.view.queue_report(queue).await {
            Ok(Some(report)) => report,
            // The publish finds out that the queue has gone.
            Ok(None) => return letters.len(),
            Err(_) => return 0,
        };
        let max_length = queue.settings.max_length.unwrap_or(u64::MAX);
        let max_bytes = queue.settings.max_length_bytes.unwrap_or(u64::MAX);
        let (mut length, mut bytes) = (report.ready + report.waiting, report.ready_bytes);
        for (fitting, letter) in letters.iter().enumerate() {
            length += 1;
            bytes += letter.body.len() as u64;
            if length > max_length || bytes > max_bytes {
                return fitting;
            }
        }
        letters.len()
    }

    /// Copies letters to a queue, and acks those whose copies are confirmed.
    async fn copy_and_ack(
        &mut self,
        queue: &str,
        letters: &[&Letter],
        address_of: fn(&Letter) -> Option<OriginalAddress>,
    ) -> Result<Vec<PublishResult>, ClientError> {
        let copies: Vec<_> = letters.iter().map(|letter| self.copy(letter, address_of(letter))).collect();
        let outcomes = self.client.publish(b"", queue.as_bytes(), &copies).await?;
        let mut still_ready = Vec::new();
        for (letter, _) in
            letters.iter().zip(&outcomes).filter(|(_, outcome)| **outcome == PublishResult::Accepted)
        {
            match letter.origin {
                Origin::Taken { tag } => self.client.ack(tag),
                Origin::Ready(handle) => still_ready.push(handle),
            }
        }
        if !still_ready.is_empty() {
            let QueueAddress { shard, id } = self.address;
            self.view
                .node
                .engine
                .ask(shard, move |shard, now| shard.remove_ready(id, &still_ready, now))
                .await;
        }
        Ok(outcomes)
    }

    fn copy<'a>(&self, letter: &'a Letter, address: Option<OriginalAddress>) -> Content<'a> {
        let mut properties = letter.properties();
        // `CC` would route further copies, and the count of deliveries starts again.
        let dropped = ["CC", "x-delivery-count", OriginalAddress::HEADER].map(str::as_bytes);
        let old_headers = properties.headers.unwrap_or_default().iter();
        let mut headers: TableBuf = old_headers.filter(|(key, _)| !dropped.contains(key)).collect();
        let is_foreign = |user_id: &mut &[u8]| self.own_user_id.is_some_and(|own| own.as_bytes() != *user_id);
        if let Some(user_id) = properties.user_id.take_if(is_foreign) {
            headers.push("x-original-user-id", Value::String(user_id));
        }
        if let Some(address) = address {
            address.add_to(&mut headers);
        }
        let properties = Properties { headers: Some(headers.as_table()), ..properties }.to_bytes();
        if properties.len() > MAX_PROPERTY_BYTES && address.is_some() {
            // The letter's headers fill a frame. Its consumer still finds the address in `x-death`.
            return self.copy(letter, None);
        }
        Content { properties, body: &letter.body }
    }
}
