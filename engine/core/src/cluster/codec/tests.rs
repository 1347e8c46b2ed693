use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::types::{Body, Message, MessageFlags, RecordBuf, RecordHead, RecordList, WallTime};

const SECOND: u64 = 1_000_000_000;

fn run_of(messages: &[Message], now: WallTime) -> Vec<u8> {
    let (mut list, mut bytes) = (RecordList::default(), Vec::new());
    messages.iter().for_each(|&message| list.push(RecordBuf::from(message).record()));
    write_messages(list.iter(), now, usize::MAX, &mut bytes);
    bytes
}

fn read(bytes: &[u8], now: WallTime) -> Result<RecordList, Violation> {
    let (mut list, mut head) = (RecordList::default(), RecordHead::default());
    Reader(bytes).messages()?.for_each(now, &mut head, |len| len > 100, |message| list.push_split(message));
    Ok(list)
}

#[test]
fn a_message_keeps_its_age_and_its_ttl_between_clocks_that_differ() {
    let body = Arc::new(vec![7; 5000]);
    let sent = Message {
        flags: MessageFlags::PERSISTENT | MessageFlags::REPEATED,
        priority: 9,
        published: WallTime(98 * SECOND),
        expires: Some(WallTime(103 * SECOND)),
        exchange: b"orders",
        routing_key: b"eu",
        ..Message::plain(Body::Shared(&body))
    };
    let list = read(&run_of(&[sent], WallTime(100 * SECOND)), WallTime(40 * SECOND)).unwrap();
    let got = list.iter().next().unwrap().message();
    assert_eq!(
        (got.published, got.expires),
        (WallTime(38 * SECOND), Some(got.published + Duration::from_secs(5)))
    );
    assert_eq!((got.priority, got.exchange, got.routing_key), (9, sent.exchange, sent.routing_key));
    assert!(got.flags.has(MessageFlags::PERSISTENT) && got.flags.has(MessageFlags::REPEATED));
    assert!(matches!(got.body, Body::Shared(copy) if *copy == body));
}

#[test]
fn like_messages_share_a_head() {
    let messages = [b"one", b"two", b"six"].map(|body| Message::plain(Body::Inline(body)));
    let [alone, together] = [1, 3].map(|count| run_of(&messages[..count], WallTime(0)));
    assert_eq!(together.len() - alone.len(), 2 * (4 + 3));
    let list = read(&together, WallTime(0)).unwrap();
    assert!(list.iter().map(|record| record.body().to_vec()).eq([b"one", b"two", b"six"]));
}

#[test]
fn a_run_that_is_cut_short_or_that_no_client_could_publish_is_refused() {
    let good = Message::plain(Body::Inline(b"job"));
    let bytes = run_of(&[good, good], WallTime(0));
    for len in 0..bytes.len() {
        assert!(read(&bytes[..len], WallTime(0)).is_err(), "{len} bytes");
    }
    let bad_properties = run_of(&[good, Message { properties: &[0x80, 0], ..good }], WallTime(0));
    let mut lost = bytes.clone();
    lost[8] = 16;
    let (empty, headless) = (vec![0; 4], vec![1, 0, 0, 0, 0, 0, 0, 0]);
    for bytes in [bad_properties, lost, empty, headless] {
        assert!(read(&bytes, WallTime(0)).is_err(), "{bytes:?}");
    }
}
