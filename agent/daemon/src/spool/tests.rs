use gpufarm_model::{LogKind, LogLine, ShardEnd, ShardId};
use proptest::prelude::*;
use tempfile::TempDir;

use super::*;

fn started(shards: std::ops::RangeInclusive<u64>) -> Vec<Record> {
    shards.map(|shard| Record::Started(ShardId(shard))).collect()
}

fn shards(spool: &Spool) -> Vec<u64> {
    spool.after(0, usize::MAX).iter().map(|record| record.shard).collect()
}

#[test]
fn records_wait_across_a_restart_until_they_are_acknowledged() {
    let data = TempDir::new().unwrap();
    let mut spool = Spool::open(data.path()).unwrap();
    spool.append(started(1..=3)).unwrap();
    let id = spool.id();
    drop(spool);

    let mut spool = Spool::open(data.path()).unwrap();
    assert_eq!((spool.id(), shards(&spool)), (id, vec![1, 2, 3]));
    spool.acknowledge(2);
    assert_eq!(shards(&spool), [3]);
    spool.acknowledge(3);
    drop(spool);

    let spool = Spool::open(data.path()).unwrap();
    assert_ne!(spool.id(), id);
    assert_eq!(spool.head(), 0);
}

#[test]
fn a_file_torn_at_any_byte_keeps_its_whole_records_and_reuses_no_number() {
    let data = TempDir::new().unwrap();
    let mut spool = Spool::open(data.path()).unwrap();
    spool.append(started(1..=3)).unwrap();
    let (id, header) = (spool.id(), spool.header().len());
    drop(spool);
    let path = data.path().join("spool/records");
    let whole = fs::read(&path).unwrap();
    let frame = (whole.len() - header) / 3;

    for length in 0..whole.len() {
        fs::write(&path, [&whole[..length], &[0xff; 20]].concat()).unwrap();
        let mut spool = Spool::open(data.path()).unwrap();
        assert_eq!(shards(&spool).len(), length.saturating_sub(header) / frame, "at {length}");
        spool.append(started(9..=9)).unwrap();
        assert!(spool.id() != id || spool.head() > 3);
    }
}

#[test]
fn records_outlast_a_full_disk() {
    let data = TempDir::new().unwrap();
    let mut spool = Spool::open(data.path()).unwrap();
    spool.file = Some((File::options().write(true).open("/dev/full").unwrap(), 0));
    assert!(spool.append(started(1..=1)).is_err());
    assert_eq!(shards(&spool), [1]);
    spool.append(started(2..=2)).unwrap();
    drop(spool);
    assert_eq!(shards(&Spool::open(data.path()).unwrap()), [1, 2]);
}

#[test]
fn a_delivery_is_capped_by_bytes_but_never_empty() {
    let data = TempDir::new().unwrap();
    let mut spool = Spool::open(data.path()).unwrap();
    spool.append(started(1..=3)).unwrap();
    assert_eq!(spool.after(1, 1).iter().map(|record| record.sequence).collect::<Vec<_>>(), [2]);
}

#[test]
fn a_folder_in_use_or_of_a_later_format_is_refused() {
    let data = TempDir::new().unwrap();
    let first = Spool::open(data.path()).unwrap();
    assert!(matches!(Spool::open(data.path()), Err(Error::InUse(_))));
    drop(first);
    fs::write(data.path().join("spool/records"), "gpufarm spool 2 ab\n").unwrap();
    assert!(matches!(Spool::open(data.path()), Err(Error::Format(_))));
}

/// The end of a shard, with so many reasons of this length.
fn ended(reasons: usize, bytes: usize) -> Record {
    let given_up = vec![("gpu-a".parse().unwrap(), "x".repeat(bytes)); reasons];
    Record::Ended(ShardId(1), ShardEnd { given_up, ..ShardEnd::default() })
}

#[test]
fn an_oversized_record_is_cut() {
    let data = TempDir::new().unwrap();
    let mut spool = Spool::open(data.path()).unwrap();
    spool.append(vec![ended(1000, 5000)]).unwrap();
    assert!(spool.bytes < MAX_RECORD_BYTES);
}

#[test]
fn a_full_spool_says_so_until_it_is_acknowledged_and_its_file_does_not_grow_for_ever() {
    let data = TempDir::new().unwrap();
    let mut spool = Spool::open(data.path()).unwrap();
    let is_full = spool.fullness();
    spool.append(vec![ended(256, 2048); 120]).unwrap();
    assert!(!*is_full.borrow());
    spool.append(vec![ended(256, 2048); 12]).unwrap();
    assert!(*is_full.borrow());

    spool.acknowledge(131);
    assert!(!*is_full.borrow());
    spool.append(started(1..=1)).unwrap();
    assert!(fs::metadata(data.path().join("spool/records")).unwrap().len() < 1 << 20);
}

#[test]
fn a_flood_of_log_lines_is_dropped_and_other_records_never_are() {
    let data = TempDir::new().unwrap();
    let mut spool = Spool::open(data.path()).unwrap();
    let (boot, text, pci) = (String::new(), String::new(), "1:00.0".parse().ok());
    let line = LogLine { boot, sequence: 1, pci, kind: LogKind::Reset, xid: None, text };
    spool.append(vec![Record::Started(ShardId(1)); MAX_LOG_LINES]).unwrap();
    spool.append(vec![Record::Logged(line); MAX_LOG_LINES + 5]).unwrap();
    spool.append(started(7..=7)).unwrap();
    assert_eq!(shards(&spool)[2 * MAX_LOG_LINES..], [7]);
}

#[test]
fn no_number_is_used_again_that_the_coordinator_has_seen() {
    let data = TempDir::new().unwrap();
    let mut spool = Spool::open(data.path()).unwrap();
    spool.acknowledge(40);
    spool.append(started(1..=1)).unwrap();
    assert_eq!(spool.head(), 41);
}

proptest! {
    #[test]
    fn damage_anywhere_is_counted_and_costs_only_the_records_that_it_touches(
        sizes in prop::collection::vec(0..50_usize, 1..8),
        place: prop::sample::Index,
        noise in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 1..40),
    ) {
        let record = |(&size, sequence)| Spooled { sequence, record: ended(1, size) }.to_wire();
        let written: Vec<_> = sizes.iter().zip(1..).map(record).collect();
        let mut frames: Vec<_> = written.iter().flat_map(frame).collect();
        let place = place.index(frames.len());
        frames.splice(place..frames.len().min(place + noise.len()), noise);

        let mut start = 0;
        let is_untouched = |record: &&pb::Spooled| {
            let (framed, own) = (frame(record), &frames[start..]);
            start += framed.len();
            own.starts_with(&framed)
        };
        let untouched: Vec<_> = written.iter().filter(is_untouched).cloned().collect();
        let sound_bytes: usize = untouched.iter().map(|record| frame(record).len()).sum();
        let parsed = parse(&[b"gpufarm spool 1 ab\n", &frames[..]].concat()).unwrap();
        prop_assert_eq!(parsed.records, untouched);
        prop_assert_eq!(parsed.unreadable, frames.len() - sound_bytes);
    }

    #[test]
    fn bytes_with_no_header_hold_no_record(bytes: Vec<u8>) {
        prop_assert_eq!(parse(&bytes), Some(Parsed { unreadable: bytes.len(), ..Parsed::default() }));
    }
}

#[tokio::test]
async fn testing_waits_for_as_long_as_the_spool_is_full() {
    let data = TempDir::new().unwrap();
    let mut spool = Spool::open(data.path()).unwrap();
    spool.append(vec![ended(256, 2048); 132]).unwrap();
    let outbox = crate::outbox::Outbox::start(spool);
    let has_room =
        async || tokio::time::timeout(std::time::Duration::ZERO, outbox.room()).await.is_ok();
    assert!(!has_room().await);
    outbox.lock().await.spool.acknowledge(66);
    assert!(has_room().await);
}
