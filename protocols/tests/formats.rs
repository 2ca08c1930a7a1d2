//! Every wire and stored type against its golden bytes. `UPDATE_EXPECT=1` rewrites them, which is right only for
//! an addition: a change needs a new format version.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use bytes::Bytes;
use data_encoding::HEXLOWER;
use mesh_protocols::catalog::{Item, JobRecord, NameRecord, Pin, StoredItem, Token, Writer};
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::codec::{self, CodecError, Format};
use mesh_protocols::extensions::{Extensions, Tag};
use mesh_protocols::job::*;
use mesh_protocols::membership::{Ability, AdminState, Backlog, LinkSpeed, Member, Profile, Timing};
use mesh_protocols::message::*;
use mesh_protocols::pack::{
    Link, LinkBuilder, Links, Manifest, Object, Original, PackBuilder, PackInfo, Store,
};
use mesh_protocols::version::Versions;
use mesh_protocols::worker::*;
use mesh_protocols::*;
use roaring::RoaringBitmap;

const NODE: NodeId = NodeId([1; 8]);
const JOB: JobId = JobId([2; 8]);
const DIGEST: Digest = Digest([3; 32]);
const PACK: PackInfo = PackInfo { id: PackId([4; 32]), records: 5, bytes: 600 };
const CHUNK: ChunkRef = ChunkRef { id: ChunkId([7; 32]), size: 800 };
const TASK: TaskId = TaskId { stage: StageId([9; 16]), index: 10 };
const SECRET: Secret = Secret { mesh: [55; 8], generation: 56, key: [0; 32] };
const MARK: Mark = Mark { boot: 11, count: 12 };

fn check<T: Format + PartialEq + Debug>(name: &str, values: impl IntoIterator<Item = T>) {
    check_with(name, values, codec::encode, codec::decode);
}

/// Also checks that each value decodes to itself, and that no prefix or corruption of it panics.
fn check_with<T: PartialEq + Debug>(
    name: &str,
    values: impl IntoIterator<Item = T>,
    encode: fn(&T) -> Vec<u8>,
    decode: fn(&[u8]) -> Result<T, CodecError>,
) {
    let mut lines = String::new();
    for value in values {
        let bytes = encode(&value);
        assert_eq!(decode(&bytes), Ok(value));
        for end in 0..bytes.len() {
            assert!(decode(&bytes[..end]).is_err());
            drop(decode(&[&bytes[..end], &[0xfd], &bytes[end + 1..]].concat()));
        }
        lines += &(HEXLOWER.encode(&bytes) + "\n");
    }
    expect_test::expect_file![format!("golden/{name}.hex")].assert_eq(&lines);
}

fn start(id: NodeId, versions: Versions, stored: Stored) -> Result<Node, CodecError> {
    let (me, labels, pace) = (Member { id, versions, ..member() }, BTreeMap::new(), Pace::default());
    Node::new(
        Settings {
            gpus: None,
            me,
            secret: SECRET,
            is_joining: false,
            slots: 0,
            memory_bytes: 0,
            cache_bytes: 0,
            labels,
            file_server: None,
            known_tags: Vec::new(),
            seed: 1,
            growth: None,
            idle_limit: Time::ZERO,
            pace,
        },
        stored,
    )
}

fn first_sent(effects: &[Effect]) -> Message {
    effects
        .iter()
        .find_map(
            |effect| if let Effect::Send { message, .. } = effect { Some(message.clone()) } else { None },
        )
        .unwrap()
}

fn extensions() -> Extensions {
    Extensions::default().with(&ConcurrencyGroup { name: "group".into(), width: 114, turn: 115 })
}

fn member() -> Member {
    let addresses = vec!["192.0.2.1:7400".into()];
    Member {
        id: NODE,
        public_key: [13; 32],
        boot: 14,
        revival: 15,
        name: "host".into(),
        addresses,
        storage_bytes: 1 << 40,
        versions: Versions { oldest: 1, newest: 2 },
        rented: Some(99),
        machine: 116,
    }
}

fn computation() -> Computation {
    Computation {
        earlier: None,
        workload: "faces".into(),
        version: 1,
        params: "{}".into(),
        files: Some(PACK.id),
        inputs: vec![PACK.id],
    }
}

fn capability() -> Capability {
    Capability { workload: "faces".into(), version: 1, libraries: "OpenCV".into() }
}

fn stage() -> Stage {
    let table = Table { len: 16, pages: vec![Page { first_row: 0, chunk: CHUNK }] };
    let heading = Some(Heading { title: "title".into(), percents: [92, 93] });
    Stage { heading, ..Stage::new(StageKind::Map, table, 17, "carry".into()) }
}

fn task() -> Task {
    Task { identity: DIGEST, inputs: vec![CHUNK], payload: "payload".into(), cost: 18, records: 19 }
}

fn finish() -> Finish {
    Finish {
        result: PACK,
        failed_records: 20,
        tallies: BTreeMap::from([("faces".into(), 21)]),
        failure: Some("cause".into()),
    }
}

fn progress() -> Progress {
    Progress {
        tasks: TaskCounts { total: 22, done: 23, cached: 24, failed: 25 },
        records_total: 26,
        records_done: 27,
        records_cached: 28,
        records_failed: 70,
        steps: vec!["title".into()],
        timeline: Timeline::of(&[(
            (NODE, Device::Gpu(1)),
            Bar { kind: BarKind::Stolen, start_ms: 100, end_ms: 101, tasks: 1 },
        )]),
        percent: Some(94),
        nodes: BTreeMap::from([(NODE, 29)]),
        devices: ByKind {
            cpu: DeviceWork { tasks: 30, records: 88, busy_us: 89 },
            gpu: DeviceWork::default(),
        },
        merges: vec![NODE],
        copies: 2,
        is_running: true,
        waiting_for: Some("cause".into()),
        notes: vec!["note".into()],
        stderr: Tail { series: 71, first: 72, lines: ["line".into()].into() },
        elapsed_ms: 31,
    }
}

fn items() -> Vec<Item> {
    let (device, title) = (DeviceChoice::Gpu, "photos".to_owned());
    let spec = JobSpec {
        computation: computation(),
        device,
        use_cache: true,
        replicas: 2,
        priority: -1,
        limits: Limits { time_ms: 57, memory_bytes: Some(58) },
        needs: Needs {
            cores: 73,
            max_cores: Some(95),
            memory_bytes: 74,
            gpus: 75,
            gpus_are_optional: true,
            labels: [("key".into(), "value".into())].into(),
        },
        scheduling: Scheduling {
            policy: Policy::Threshold,
            gpu_gain_percent: Some(90),
            threshold_percent: 91,
        },
        speculates: true,
        title,
        submitted_unix_ms: 32,
        extensions: extensions(),
    };
    let outcomes = [Ending::Failed("cause".into()), Ending::Done, Ending::Cancelled]
        .map(|ending| Some(Outcome { ending, finish: Some(finish()), progress: progress() }));
    let labels = Labels::from([("label".into(), "value".into())]);
    let job = |outcome| {
        Item::Job(Box::new(JobRecord {
            id: JOB,
            spec: spec.clone(),
            outcome,
            labels: labels.clone(),
            extensions: extensions(),
        }))
    };
    outcomes
        .into_iter()
        .chain([None])
        .map(job)
        .chain(
            [AdminState::Working, AdminState::Draining, AdminState::Leaving, AdminState::Left]
                .map(|admin_state| Item::AdminState { node: NODE, counter: 59, admin_state }),
        )
        .chain([Item::Expired(JOB), Item::Floor(60)])
        .chain([
            Item::Token(Token {
                hash: DIGEST,
                name: "name".into(),
                generation: 98,
                extensions: extensions(),
            }),
            Item::Revoked(DIGEST),
        ])
        .chain([Item::Name(
            NameRecord::new("name")
                .write(Writer { node: NODE, boot: 61, floor: 62 }, Some(Pin { pack: PACK, replicas: 3 })),
        )])
        .collect()
}

fn facts() -> Vec<Fact> {
    let completion = |output| Completion {
        output,
        computed_by: Some(NODE),
        device: DeviceKind::Gpu,
        records: 33,
        failed: 76,
        copies: 2,
        wrote: vec![CHUNK.id],
        took_ms: 63,
        busy_us: 92,
        start_ms: 102,
        gpu: 103,
        is_stolen: true,
    };
    let outputs = [
        Output::Data(Blob::Stored(CHUNK)),
        Output::Data(Blob::Inline("bytes".into())),
        Output::Next(stage().into()),
        Output::Finish(finish().into()),
    ];
    let completions = outputs.map(completion).map(Some).into_iter().chain([None]);
    completions
        .map(|completion| Fact::Task { task: TASK, round: 35, completion })
        .chain([Fact::Draft { task: TASK, serial: 87, draft: draft() }, Fact::Note("note".into())])
        .chain([Fact::Stop(Stop { stage: TASK.stage, cause: "cause".into() }), Fact::Added(addition())])
        .collect()
}

fn draft() -> Option<Draft> {
    Some(Draft { output: Blob::Stored(CHUNK), wrote: vec![CHUNK.id], by: NODE })
}

fn report() -> AttemptReport {
    AttemptReport {
        passed: 83,
        mended: 84,
        failing: 85,
        given_up: 86,
        is_final: true,
        keeps_going: false,
        error: "error".into(),
    }
}

fn cached() -> Cached {
    Cached { output: Blob::Stored(CHUNK), copies: 2, wrote: vec![CHUNK.id] }
}

fn profile() -> Profile {
    Profile {
        node: NODE,
        version: (37, 38),
        slots: 39,
        gpu_count: 77,
        memory_bytes: 78,
        gpus: vec!["card".into()],
        labels: BTreeMap::from([("key".into(), "value".into())]),
        abilities: vec![Ability {
            capability: capability(),
            device: Device::Gpu(1),
            slots: 40,
            feeders: 41,
            timings: vec![Timing {
                recipe: 93,
                kind: DeviceKind::Gpu,
                startup_us: 94,
                typical_cost: 95,
                typical_us: 96,
            }],
        }],
        free_memory: 42,
        free_storage: 43,
        stored_bytes: 44,
        busy: 45,
        running: vec![JOB],
        repair_waits_for: Some("cause".into()),
        damaged_pack: Some(PACK.id),
        link: LinkSpeed { bytes_per_second: 117, is_slow: true },
        relays: vec![NODE],
        grows_mesh: true,
        growth: Some("growth".into()),
        is_growth_failing: true,
        known_tags: vec![Tag { number: 113, is_required: true }],
        extensions: extensions(),
        backlog: vec![Backlog { job: JOB, tasks: 46, cost: 47 }],
    }
}

/// A hello, its welcome and the first SWIM packet, from real nodes.
fn membership_messages() -> Vec<Message> {
    let node = |id| start(id, Versions::SUPPORTED, Stored::default()).unwrap();
    let (joiner, mut sponsor) = (NodeId([2; 8]), node(NODE));
    let hello = first_sent(&node(joiner).handle(Time::ZERO, Event::Introduced(NODE)));
    let welcome =
        first_sent(&sponsor.handle(Time::ZERO, Event::Received { from: joiner, message: hello.clone() }));
    let Message::Welcome(introduction) = welcome.clone() else { panic!("{welcome:?}") };
    vec![
        hello,
        Message::Members(introduction),
        welcome,
        first_sent(&sponsor.handle(5 * TICK, Event::Tick)),
        Message::Incompatible(Versions::SUPPORTED),
    ]
}

fn pinners() -> [Pinner; 3] {
    [Pinner::Job(JOB), Pinner::Upload(NODE, UploadId([66; 12])), Pinner::Node(NODE)]
}

#[test]
fn temporary_pins() {
    check("temp-pin", pinners().map(|pinner| TempPin { id: CHUNK.id, pinner }));
}

#[test]
fn a_member_of_version_1_is_on_an_unknown_machine() {
    let stored = HEXLOWER.decode(include_str!("golden/member-1.hex").trim().as_bytes()).unwrap();
    assert_eq!(codec::decode(&stored), Ok(Member { machine: 0, ..member() }));
}

fn questions_and_answers() -> Vec<Message> {
    let chunk = Chunk::new("bytes").unwrap();
    let questions = [
        Question::Get(CHUNK.id),
        Question::Share { id: CHUNK.id, is_referred: true },
        Question::Holds(CHUNK.id),
        Question::Verify(CHUNK.id),
        Question::Keep { id: CHUNK.id, reads: true, keeping: Pinner::Node(NODE).into() },
        Question::Put {
            chunk: chunk.clone(),
            keeping: Keeping { pinners: pinners().into(), cache: CacheUse::By(JOB) },
        },
        Question::Publish(items().pop().unwrap().into()),
        Question::Progress(JOB),
        Question::Cached(DIGEST),
        Question::Barrier,
        Question::Rekey(SECRET),
        Question::Checkup { unix_ms: 104 },
        Question::Probe("bytes".into()),
        Question::Add(JOB, addition()),
        Question::Outputs { job: JOB, cursor: Cursor::default(), wait_ms: 122 },
    ];
    let barrier = BarrierAck { checksum: 64, open_uploads: [UploadId([65; 12])].into() };
    let answers = [
        Answer::Chunk(chunk),
        Answer::Referred(NODE),
        Answer::Kept,
        Answer::Progress(progress().into(), running()),
        Answer::Outputs(vec![TaskOutput {
            index: 120,
            output: Blob::Stored(CHUNK),
            draft: Some(121),
            by: Some(NODE),
        }]),
        Answer::Cached(cached()),
        Answer::Barrier(barrier),
        Answer::Busy,
        Answer::Checkup(Box::new(Checkup {
            clock_ahead_ms: -105,
            free_disk: 106,
            out_of_reach: vec![NODE],
            file_server: Some("server".into()),
            warnings: vec!["warning".into()],
        })),
    ];
    let nacks = [
        Nack::Lacks,
        Nack::Damaged,
        Nack::OverQuota,
        Nack::DiskFull,
        Nack::Disk("cause".into()),
        Nack::Leaving,
        Nack::Wrong,
        Nack::Refuses("cause".into()),
    ];
    let answers =
        answers.into_iter().chain(nacks.map(Answer::No)).map(|answer| Message::Answer { id: 52, answer });
    questions.map(|question| Message::Ask { id: 52, question }).into_iter().chain(answers).collect()
}

fn running() -> Vec<RunningRecord> {
    vec![RunningRecord { node: NODE, task: 118, key: Some("key".into()), elapsed_ms: 119 }]
}

fn addition() -> Addition {
    Addition { first: 123, tasks: vec![Appended { task: task(), after: [1].into() }], seals: true }
}

fn assignment() -> Assignment {
    let past = Past {
        condemned: [(2, "error".into())].into(),
        serial: 87,
        draft: draft(),
        stop: Some(Stop { stage: TASK.stage, cause: "cause".into() }),
    };
    let (mut tasks, pasts) = (RoaringBitmap::from([1]), [(1, past)].into());
    tasks.insert_range(100..100_000);
    Assignment {
        job: JOB,
        stage: stage(),
        round: 1,
        tasks,
        elected: true,
        for_gpu: [2].into(),
        pasts,
        listed: [(1, task())].into(),
        age_ms: 107,
    }
}

#[test]
fn messages_between_nodes() {
    let (work, tasks) = (assignment(), assignment().tasks);
    let failures = [
        TaskFailure::Job("cause".into()),
        TaskFailure::Node("cause".into()),
        TaskFailure::Missing(vec![CHUNK.id]),
        TaskFailure::Record { position: 67, error: "error".into() },
    ];
    let of_programs = [
        News::Tried { task: TASK, attempt: 48, report: report() },
        News::Said(vec!["line".into()]),
        News::OutputWaits("cause".into()),
    ];
    let news = failures.map(|cause| News::TaskFailure { task: TASK, attempt: 48, cause });
    let news = news.into_iter().chain(facts().pop().map(News::Fact)).chain(of_programs).collect();
    let catalog = [
        CatalogMessage::News(items().pop().unwrap()),
        CatalogMessage::Checksum(49),
        CatalogMessage::Buckets(vec![50]),
        CatalogMessage::Items { items: Vec::new(), wanted: vec![51] },
        CatalogMessage::Forget(vec![Item::Expired(JOB)]),
    ];
    let mut messages = membership_messages();
    messages.extend(questions_and_answers());
    messages.extend(catalog.map(Message::Catalog));
    messages.extend([
        Message::Profiles { profiles: vec![profile()], known: vec![(NODE, (107, 108))] },
        Message::Remember { job: JOB, key: DIGEST, cached: cached() },
        Message::Assign(work.clone().into()),
        Message::Steal { job: JOB, thief: profile().into() },
        Message::StolenWork { job: JOB, work: Some(work.into()) },
        Message::Report(Report {
            job: JOB,
            holding: vec![(TASK.stage, tasks.clone())],
            is_stalled: true,
            running: running(),
            news,
            up_to: MARK,
        }),
        Message::Receipt {
            job: JOB,
            up_to: MARK,
            done: vec![(TASK.stage, tasks)],
            pauses: true,
            rest_ms: 109,
        },
        Message::Append(Append { job: JOB, facts: Vec::new(), up_to: MARK, age_ms: 34 }),
        Message::UploadClosed { upload: UploadId([66; 12]), items: items() },
        Message::Appended { job: JOB, up_to: MARK },
    ]);
    let envelopes = messages.into_iter().map(|message| Envelope {
        version: if let Message::Incompatible(_) = message { 1 } else { Versions::SUPPORTED.newest },
        messages: vec![message],
    });
    check_with(
        "envelope",
        envelopes,
        |envelope| envelope.frame().split_off(4),
        |bytes| Envelope::decode(bytes, Versions::SUPPORTED),
    );
}

#[test]
fn messages_to_and_from_workers() {
    check(
        "greeting",
        [Greeting {
            capabilities: vec![capability()],
            gpus: vec!["card".into()],
            warnings: vec!["warning".into()],
        }],
    );
    let works = [
        Work::Plan { state: "carry".into(), outputs: stage().table },
        Work::Map(task()),
        Work::Merge(task()),
    ];
    let order = |work| Order {
        computation: computation(),
        work,
        condemned: BTreeMap::from([(1, "signal 11".into())]),
        attempt: Attempt {
            job: JOB,
            node: NODE,
            cores: 79,
            memory_bytes: Some(80),
            gpus: vec![81],
            earlier: Some(Blob::Stored(CHUNK)),
            stop: Some("cause".into()),
        },
    };
    let errors = [TaskError::Job, TaskError::Node, TaskError::Gpu].map(|error| error("cause".into()));
    let answers = [
        ToWorker::Chunk("bytes".into()),
        ToWorker::Written,
        ToWorker::Refused(TaskError::Missing(CHUNK.id)),
        ToWorker::Release(JOB),
        ToWorker::WrapUp,
    ];
    let to_worker = works.map(|work| ToWorker::Start(order(work).into())).into_iter().chain(answers);
    check("to-worker", to_worker.map(|message| (RunId(53), message)));
    let from_worker = [
        FromWorker::Read(CHUNK.id),
        FromWorker::Write(Chunk::new("bytes").unwrap()),
        FromWorker::AtRecord(Some(54)),
        FromWorker::Note("note".into()),
        FromWorker::Said(vec!["line".into()]),
        FromWorker::Memory(82),
        FromWorker::HostTime(Duration::from_millis(97)),
        FromWorker::Tried(report()),
        FromWorker::Finished(Ok(Output::Data(Blob::Stored(CHUNK)))),
    ];
    let from_worker =
        from_worker.into_iter().chain(errors.map(|error| FromWorker::Finished(Err(error)))).chain([
            FromWorker::Checkpoint(Blob::Stored(CHUNK)),
            FromWorker::SlowRecord("key".into(), Duration::from_millis(124)),
        ]);
    check("from-worker", from_worker.map(|message| (RunId(53), message)));
}

#[test]
fn stored_rows_and_chunks() {
    check("member", [member()]);
    check(
        "catalog-item",
        items().into_iter().map(|item| StoredItem { item, changed_at: Duration::from_millis(68) }),
    );
    let retention = OwnRow::Retention {
        uptime: Duration::from_secs(69),
        generation: 70,
        generation_began: Duration::from_secs(1),
    };
    check("own-row", [retention, OwnRow::Secret(SECRET)]);
    check("cached-output", [CachedOutput { id: CHUNK.id, generation: 71 }]);
    check("owned-output", [OwnedOutput { output: CachedOutput { id: CHUNK.id, generation: 71 }, job: JOB }]);
    check("cache-owner", [CacheOwner(JOB)]);
    check("ledger-fact", facts().into_iter().map(|fact| (JOB, fact)));
    check("cached-result", [cached()]);
    check("task-page", [vec![task()]]);
    check("output-page", [vec![Blob::Stored(CHUNK), Blob::Inline("bytes".into())]]);

    let (mut pack, mut chunks) = (PackBuilder::default(), MemoryChunks::default());
    pack.append(&mut chunks, &"key".into(), b"bytes").unwrap();
    let root = pack.finish(&mut chunks).unwrap().id.root();
    let object = Object { bucket: "bucket".into(), name: "name".into(), size: 110, etag: Some("tag".into()) };
    let originals = [
        Original::File { path: "/path".into(), size: 108, modified_us: -109 },
        Original::Object(object.clone()),
    ];
    let mut linked = LinkBuilder::default();
    linked.add(&mut chunks, &"key".into(), &originals[0]).unwrap();
    let mut executable = PackBuilder::default();
    executable.append(&mut chunks, &"key".into(), b"bytes").unwrap();
    executable.mark_executable();
    let packs = [linked.finish(&mut chunks).unwrap(), executable.finish(&mut chunks).unwrap()];
    let roots = [root, packs[0].id.root(), packs[1].id.root()];
    check("manifest", roots.map(|root| chunk::read_value::<Manifest>(&mut chunks, root).unwrap()));
    let store = Store {
        endpoint: Some("http://store".into()),
        region: Some("region".into()),
        is_virtual_hosted: false,
        is_signed: true,
    };
    let link = |original| Link { original, offset: 111, len: 112 };
    check("links", [Links(originals.map(link).into()), Links(vec![link(Original::ObjectAt(store, object))])]);
}

#[test]
fn a_ticket_is_one_word_and_a_typo_is_noticed() {
    let ticket = Ticket { secret: SECRET, addresses: member().addresses };
    let word = ticket.to_string();
    expect_test::expect_file!["golden/ticket.txt"]
        .assert_eq(&format!("{word}\n{}\n", ticket.secret.api_token()));
    assert_eq!(format!(" {}\r\n {}\n", &word[..30], word[30..].to_uppercase()).parse(), Ok(ticket));
    for wrong in [&word[..word.len() - 1], &word.replacen("aaaa", "aaba", 1), "", "mesh"] {
        assert_eq!(wrong.parse::<Ticket>(), Err(BadTicket::Garbled));
    }
}

#[test]
fn the_future_and_huge_claims_are_refused() {
    let future = codec::decode::<Member>(&[3, 0]).unwrap_err();
    assert_eq!(future, CodecError::Version { name: Member::NAME, found: 3, known: 2 });
    let terabyte = [&[Versions::SUPPORTED.newest, 1, 0, 0xfd][..], &(1u64 << 40).to_le_bytes()].concat();
    assert!(matches!(Envelope::decode(&terabyte, Versions::SUPPORTED), Err(CodecError::Damaged { .. })));
    assert!(Chunk::new(Bytes::from(vec![0; chunk::MAX_CHUNK_BYTES + 1])).is_err());
}

/// These are the bytes that protocols 1 and 2 read.
#[test]
fn an_envelope_of_another_version_is_refused_in_one_that_every_release_reads() {
    let old = Envelope { version: 2, messages: Vec::new() }.frame();
    assert!(matches!(
        Envelope::decode(&old[4..], Versions::SUPPORTED),
        Err(CodecError::Version { found: 2, .. })
    ));
    let mut node = start(NODE, Versions::SUPPORTED, Stored::default()).unwrap();
    let effects = node.handle(Time::ZERO, Event::Unreadable { from: NodeId([2; 8]), version: 2 });
    let messages = vec![Message::Swim(Bytes::new()), first_sent(&effects)];
    assert_eq!(Envelope { version: 3, messages }.frame()[4..], [1, 1, 4, 3, 3]);
}
