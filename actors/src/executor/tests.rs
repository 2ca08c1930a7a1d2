//! A GPU's executor, with a script in place of `mesh-worker`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use mesh_protocols::job::{Computation, Table};
use mesh_protocols::worker::{Order, Work, frame};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::*;
use crate::service::ServiceMessage;
use crate::supervisor::Supervisor;

/// It greets, waits for an order, and answers that.
const SCRIPT: &str =
    "#!/bin/sh\ncd \"$2\"\necho >>starts\ncat greeting\nhead -c1 >/dev/null\ncat answer\ncat >/dev/null\n";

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

fn greeting(is_full: bool) -> Greeting {
    let capability = Capability { workload: "parse".into(), version: 1, libraries: String::new() };
    Greeting {
        capabilities: Vec::from_iter((!is_full).then_some(capability)),
        gpus: vec!["a card".into()],
        warnings: Vec::from_iter(is_full.then(|| "out of memory (CUDA_ERROR_OUT_OF_MEMORY)".into())),
    }
}

impl Card {
    async fn start(is_full: bool) -> Self {
        let (folder, (sender, events)) = (tempfile::tempdir().unwrap(), unbounded_channel());
        let path = folder.path().join("worker");
        // Written by another process, as a file that a forking one holds open cannot be run.
        std::process::Command::new("sh")
            .args(["-c", "printf %s \"$1\" >\"$0\""])
            .arg(&path)
            .arg(SCRIPT)
            .status()
            .unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
        fs::write(folder.path().join("greeting"), frame(&greeting(is_full))).unwrap();
        let supervisor = Actor::spawn(None, Supervisor, oneshot::channel().0).await.unwrap().0;
        let inbox = Inbox::new(supervisor, vec![Actor::spawn(None, Recorder, sender).await.unwrap().0; 3]);
        let program = WorkerProgram::new(path, folder.path()).unwrap();
        let mut card =
            Self { executor: start(&inbox, &program, Device::Gpu(0)).await.unwrap().0, folder, events };
        assert!(
            matches!(card.next().await, Event::Greeted { greeting: heard, .. } if heard == greeting(is_full))
        );
        card
    }

    fn set_full(&self, is_full: bool) {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, frame(&greeting(is_full))).unwrap();
        fs::rename(draft, self.folder.path().join("greeting")).unwrap();
    }

    async fn next(&mut self) -> Event {
        tokio::time::timeout(Duration::from_secs(60), self.events.recv()).await.unwrap().unwrap()
    }

    /// Has the worker fail a run with `error`. Returns the error that the node hears, and how many workers have started.
    async fn fail(&mut self, run: RunId, error: TaskError) -> (TaskError, usize) {
        fs::write(self.folder.path().join("answer"), frame(&(run, FromWorker::Finished(Err(error)))))
            .unwrap();
        let (workload, params) = ("parse".into(), String::new());
        let computation =
            Computation { workload, version: 1, params, files: None, inputs: Vec::new(), earlier: None };
        let work = Work::Plan { state: Default::default(), outputs: Table::default() };
        let order = Order { computation, work, condemned: Default::default(), attempt: Attempt::default() };
        assert!(self.executor.cast(ExecutorMessage::Tell(run, ToWorker::Start(order.into()))).is_ok());
        let Event::Worker { message: FromWorker::Finished(Err(error)), .. } = self.next().await else {
            panic!()
        };
        (error, fs::read(self.folder.path().join("starts")).unwrap().len())
    }
}

#[tokio::test]
async fn after_an_error_only_a_new_worker_that_passes_its_self_test_gets_tasks() {
    let (mut card, own) = (Card::start(false).await, TaskError::Job("the task ran".into()));
    assert_eq!(card.fail(RunId(1), TaskError::gpu("full")).await, (TaskError::gpu("full"), 1));
    card.set_full(true);
    assert_eq!(card.fail(RunId(2), own.clone()).await, (TaskError::gpu(&greeting(true).warnings[0]), 2));
    card.set_full(false);
    assert_eq!(card.fail(RunId(3), own.clone()).await, (own, 3));
}

#[tokio::test]
async fn a_card_that_is_full_at_the_start_is_offered_once_it_has_room() {
    let mut card = Card::start(true).await;
    card.set_full(false);
    assert!(matches!(card.next().await, Event::Greeted { greeting: heard, .. } if heard == greeting(false)));
}
