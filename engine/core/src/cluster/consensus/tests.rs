use raft::eraftpb::MessageType;

use super::*;

fn from_peer(msg_type: MessageType, term: u64) -> RaftMessage {
    RaftMessage::encode(&Message { msg_type, term, ..Message::default() }).unwrap()
}

fn save_all(group: &mut Group) {
    while group.poll_ready().is_some() {
        group.saved();
    }
}

#[test]
fn a_sole_voter_that_was_deposed_leads_again_only_once_its_log_is_saved() {
    let applied = AppliedState { index: 1, voters: vec![1], learners: vec![2], ..AppliedState::default() };
    let (mut group, mut random) = (Group::found(NodeId(1), applied), Random::new([0; 32]));
    group.tick(&mut random);
    save_all(&mut group);
    group.propose("unsaved".into());
    group.step(NodeId(2), from_peer(MessageType::MsgHeartbeatResponse, 9)).unwrap();

    group.tick(&mut random);
    group.step(NodeId(2), from_peer(MessageType::MsgTimeoutNow, 9)).unwrap();
    assert!(!group.is_leader());
    save_all(&mut group);
    group.tick(&mut random);
    assert!(group.is_leader());
}
