//! Runs scripts, which are futures that await replies and virtual time, in a fixed order on one thread.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use mesh_protocols::client::{Refusal, Reply, Request};

use crate::checks::service;
use crate::world::World;

type Script = Pin<Box<dyn Future<Output = ()>>>;

/// The number of the script that [`Sim::run`] was given.
const MAIN: usize = 0;

#[derive(Clone)]
pub struct Sim {
    world: Rc<RefCell<World>>,
    spawned: Rc<RefCell<Vec<Script>>>,
}

impl Sim {
    pub fn new(world: World) -> Self {
        Self { world: Rc::new(RefCell::new(world)), spawned: Rc::default() }
    }

    /// Not to be held across an `await`.
    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut World) -> T) -> T {
        action(&mut self.world())
    }

    pub fn now(&self) -> Duration {
        self.world().now
    }

    pub fn spawn(&self, script: impl Future<Output = ()> + 'static) {
        self.spawned.borrow_mut().push(Box::pin(script));
    }

    /// Runs until `main` ends, or gives `None` as soon as an invariant is broken. Other scripts end with it.
    pub fn run<T>(&self, main: impl Future<Output = T>) -> Option<T> {
        let (mut main, mut scripts) = (pin!(main), vec![None::<Script>]);
        let mut context = Context::from_waker(Waker::noop());
        self.world().wake(MAIN, Duration::ZERO);
        let outcome = loop {
            let Some(number) = self.world().run_until_woken() else { break None };
            if number == MAIN {
                if let Poll::Ready(outcome) = main.as_mut().poll(&mut context) {
                    break Some(outcome).filter(|_| self.world().violations.is_empty());
                }
            } else if let Some(slot) = scripts.get_mut(number) {
                slot.take_if(|script| script.as_mut().poll(&mut context).is_ready());
            }
            for script in self.spawned.take() {
                self.world().wake(scripts.len(), Duration::ZERO);
                scripts.push(Some(script));
            }
        };
        self.spawned.take();
        outcome
    }

    pub async fn sleep(&self, span: Duration) {
        let until = self.now() + span;
        self.with(|world| world.wake(world.script, span));
        let mut has_yielded = false;
        poll_fn(|_| {
            if std::mem::replace(&mut has_yielded, true) && self.now() >= until {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    /// Sleeps for a random time.
    pub async fn sleep_up_to(&self, limit: Duration) {
        let span = self.world().up_to(limit);
        self.sleep(span).await;
    }

    /// A machine that is down, or that crashes meanwhile, refuses.
    pub async fn request(&self, machine: usize, request: Request) -> Result<Reply, Refusal> {
        let watch = self.with(|world| service::Watch::begin(world, machine, &request));
        let id = self.world().request(machine, request);
        let reply = poll_fn(|_| self.world().take_reply(id).map_or(Poll::Pending, Poll::Ready)).await;
        watch.end(&mut self.world(), &reply);
        reply
    }

    /// Looks every `period` until `probe` succeeds, or gives its last complaint after `limit`.
    pub async fn within<T, E>(
        &self,
        limit: Duration,
        period: Duration,
        mut probe: impl FnMut(&mut World) -> Result<T, E>,
    ) -> Result<T, E> {
        let deadline = self.now() + limit;
        loop {
            match self.with(&mut probe) {
                Err(_) if self.now() < deadline => self.sleep(period).await,
                outcome => return outcome,
            }
        }
    }
}
