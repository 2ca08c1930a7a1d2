//! A GPU's executor, with scripts in place of the worker programs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use mesh_protocols::job::{Computation, Table};
use mesh_protocols::worker::{Capability, Work, frame};
use rustix::process::{Signal, kill_process};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::*;
use crate::service::ServiceMessage;
use crate::supervisor::Supervisor;

/// It greets, waits for an order, and answers that.
const SCRIPT: &str = r#"#!/bin/sh
echo >>"$0.starts"
cat "$0.greeting"
head -c1 >/dev/null
cat "$0.answer"
cat >/dev/null
"#;

struct Recorder;

impl Actor for Recorder {
    type Msg = ServiceMessage;
    type State = UnboundedSender<Event>;
    type Arguments = Self::State;

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        events: Self::State,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(events)
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: Self::Msg,
        sender: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if let ServiceMessage::Inputs(inputs, _) = message {
            for input in inputs {
                if let mesh_protocols::Input::Event(event) = input {
                    drop(sender.send(event));
                }
            }
        }
        Ok(())
    }
}

struct Card {
    folder: tempfile::TempDir,
    executor: ActorRef<ExecutorMessage>,
    events: UnboundedReceiver<Event>,
}

fn greeting(workload: &str, is_full: bool) -> Greeting {
    let capability = Capability { workload: workload.into(), version: 1, libraries: String::new() };
    Greeting {
        capabilities: Vec::from_iter((!is_full).then_some(capability)),
        gpus: vec!["a card".into()],
        warnings: Vec::from_iter(is_full.then(|| "out of memory (CUDA_ERROR_OUT_OF_MEMORY)".into())),
    }
}

fn offered(greeting: &Greeting) -> Vec<&str> {
    greeting.capabilities.iter().map(|able| able.workload.as_str()).collect()
}

impl Card {
    /// Takes each program's workload, and whether it finds the card full, or None if the program is missing.
    async fn start(programs: &[(&'static str, Option<bool>)]) -> (Self, Greeting) {
        let (folder, (sender, events)) = (tempfile::tempdir().unwrap(), unbounded_channel());
        let install = |&(workload, is_full): &(&'static str, Option<bool>)| {
            let path = folder.path().join(workload);
            if let Some(is_full) = is_full {
                // Written by another process, as a file that a forking one holds open cannot be run.
                let mut writer = std::process::Command::new("sh");
                writer.args(["-c", "printf %s \"$1\" >\"$0\""]).arg(&path).arg(SCRIPT).status().unwrap();
                fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
                fs::write(path.with_extension("greeting"), frame(&greeting(workload, is_full))).unwrap();
            }
            WorkerProgram { path, workloads: vec![workload] }
        };
        let config = WorkerConfig {
            programs: programs.iter().map(install).collect(),
            remove: |_| Ok(()),
            kill_process_tree: |worker| _ = kill_process(worker, Signal::KILL),
        };
        let supervisor = Actor::spawn(None, Supervisor, oneshot::channel().0).await.unwrap().0;
        let inbox = Inbox::new(supervisor, vec![Actor::spawn(None, Recorder, sender).await.unwrap().0; 3]);
        let setup = WorkerSetup::new(config, folder.path()).unwrap();
        let mut card =
            Self { executor: start(&inbox, &setup, Device::Gpu(0)).await.unwrap().0, folder, events };
        let greeting = card.next_greeting().await;
        (card, greeting)
    }

    fn file(&self, workload: &str, ending: &str) -> PathBuf {
        self.folder.path().join(workload).with_extension(ending)
    }

    fn set_full(&self, workload: &str, is_full: bool) {
        fs::write(self.file(workload, "draft"), frame(&greeting(workload, is_full))).unwrap();
        fs::rename(self.file(workload, "draft"), self.file(workload, "greeting")).unwrap();
    }

    async fn next(&mut self) -> Event {
        tokio::time::timeout(Duration::from_secs(60), self.events.recv()).await.unwrap().unwrap()
    }

    async fn next_greeting(&mut self) -> Greeting {
        let Event::Greeted { greeting, .. } = self.next().await else { panic!() };
        greeting
    }

    /// Has a workload's program fail a run with `error`. Returns the error that the node hears, and how often that
    /// program has started.
    async fn fail(&mut self, workload: &str, run: RunId, error: TaskError) -> (TaskError, usize) {
        fs::write(self.file(workload, "answer"), frame(&(run, FromWorker::Finished(Err(error))))).unwrap();
        let computation = Computation {
            workload: workload.into(),
            version: 1,
            params: String::new(),
            files: None,
            inputs: Vec::new(),
            earlier: None,
        };
        let work = Work::Plan { state: Default::default(), outputs: Table::default() };
        let order = Order { computation, work, condemned: Default::default(), attempt: Attempt::default() };
        assert!(self.executor.cast(ExecutorMessage::Tell(run, ToWorker::Start(order.into()))).is_ok());
        let Event::Worker { message: FromWorker::Finished(Err(error)), .. } = self.next().await else {
            panic!()
        };
        (error, fs::read(self.file(workload, "starts")).unwrap().len())
    }
}

#[tokio::test]
async fn after_an_error_only_a_new_worker_that_passes_its_self_test_gets_tasks() {
    let (mut card, heard) = Card::start(&[("parse", Some(false))]).await;
    assert_eq!(heard, greeting("parse", false));
    let (own, full) =
        (TaskError::Job("the task ran".into()), TaskError::gpu(&greeting("", true).warnings[0]));
    assert_eq!(card.fail("parse", RunId(1), TaskError::gpu("full")).await, (TaskError::gpu("full"), 1));
    card.set_full("parse", true);
    assert_eq!(card.fail("parse", RunId(2), own.clone()).await, (full, 2));
    card.set_full("parse", false);
    assert_eq!(card.fail("parse", RunId(3), own.clone()).await, (own, 3));
}

#[tokio::test]
async fn a_card_that_is_full_at_the_start_is_offered_once_it_has_room() {
    let (mut card, heard) = Card::start(&[("parse", Some(true)), ("faces", Some(true))]).await;
    assert_eq!(heard, greeting("parse", true));
    card.set_full("faces", false);
    assert_eq!(offered(&card.next_greeting().await), ["faces"]);
    card.set_full("parse", false);
    let heard = card.next_greeting().await;
    assert_eq!((offered(&heard), heard.warnings.len()), (vec!["faces", "parse"], 0));
}

#[tokio::test]
async fn each_program_gets_its_own_tasks_and_a_missing_one_costs_only_those() {
    let (mut card, heard) =
        Card::start(&[("parse", Some(false)), ("faces", None), ("terrain", Some(false))]).await;
    assert_eq!(offered(&heard), ["parse", "terrain"]);
    assert!(matches!(&heard.warnings[..], [warning] if warning.starts_with("faces will not run here")));
    let error = |text: &str| TaskError::Job(text.into());
    assert_eq!(card.fail("parse", RunId(1), error("one")).await, (error("one"), 1), "its probe has stayed");
    assert_eq!(card.fail("terrain", RunId(2), error("two")).await, (error("two"), 2), "its probe has not");
}

#[tokio::test]
async fn an_idle_worker_leaves_the_card_before_another_program_starts() {
    let (mut card, _) = Card::start(&[("parse", Some(false)), ("terrain", Some(false))]).await;
    let error = TaskError::Job("the task ran".into());
    assert_eq!(card.fail("terrain", RunId(1), error.clone()).await, (error.clone(), 2));
    assert_eq!(card.fail("parse", RunId(2), error.clone()).await, (error, 2), "its probe has made way");
}
