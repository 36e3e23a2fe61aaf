//! An engine's place on one worker. All of an engine's connections share an inbox, so that waiting for one worker ends
//! when any other is lost.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use zenoh::Wait;
use zenoh::bytes::ZBytes;
use zenoh::handlers::CallbackDrop;
use zenoh::liveliness::LivelinessToken;
use zenoh::query::{ConsolidationMode, Reply};

use crate::backend::{Address, Router};
use crate::cluster::key::Credentials;
use crate::cluster::link::{Link, fresh_number};
use crate::cluster::payloads::{self, Answer, CALL, CLIENT, Call, RESULT, STEP, Step, key_of};
use crate::cluster::session::failed;
use crate::error::{Error, Result, error};
use crate::graph::{Batch, Subgraph};

/// A load may take this long. It is liveliness that tells of a lost worker.
const LONGEST_CALL: Duration = Duration::from_secs(3600);
const FAREWELL: Duration = Duration::from_secs(2);

enum Notice {
    /// To a call of this number; `None` once there can be no more.
    Reply(u64, Option<ZBytes>),
    /// For the client of this number.
    Result(u64, ZBytes),
    Loss(u64),
}

pub(super) struct Inbox {
    sender: mpsc::Sender<Notice>,
    notices: mpsc::Receiver<Notice>,
    /// By the number of each open connection.
    mailboxes: RefCell<HashMap<u64, Mailbox>>,
    /// How many connections have failed, open or not.
    failures: Cell<usize>,
    calls: Cell<u64>,
    /// To the latest call.
    reply: RefCell<Option<Option<ZBytes>>>,
}

struct Mailbox {
    name: String,
    results: VecDeque<Vec<Vec<f32>>>,
    /// With its place among all failures. The first is the cause of the others.
    failure: Option<(usize, Error)>,
}

impl Inbox {
    pub fn new() -> Self {
        let (sender, notices) = mpsc::channel();
        Self {
            sender,
            notices,
            mailboxes: Default::default(),
            failures: Cell::new(0),
            calls: Cell::new(0),
            reply: RefCell::new(None),
        }
    }

    /// Takes in all that has come, after waiting for something if asked to. Fails once a worker has.
    pub fn receive(&self, wait: bool) -> Result<()> {
        self.check()?;
        let first = if wait { self.notices.recv().ok() } else { None };
        for notice in first.into_iter().chain(self.notices.try_iter()) {
            let (client, outcome) = match notice {
                Notice::Reply(call, reply) => {
                    if call == self.calls.get() {
                        self.reply.borrow_mut().get_or_insert(reply);
                    }
                    continue;
                }
                Notice::Result(client, payload) => (client, read(&payload)),
                Notice::Loss(client) => (client, Err(lost())),
            };
            let mut mailboxes = self.mailboxes.borrow_mut();

            match (mailboxes.get_mut(&client), outcome) {
                (Some(mailbox), Ok(values)) => mailbox.results.push_back(values),
                (Some(mailbox), Err(error)) => {
                    mailbox.failure.get_or_insert((
                        self.failures.replace(self.failures.get() + 1),
                        about(&mailbox.name, error),
                    ));
                }
                (None, _) => {}
            }
        }
        self.check()
    }

    fn check(&self) -> Result<()> {
        let mailboxes = self.mailboxes.borrow();
        let first =
            mailboxes.values().filter_map(|mailbox| mailbox.failure.as_ref()).min_by_key(|(order, _)| *order);
        first.map_or(Ok(()), |(_, error)| Err(error.clone()))
    }
}

fn lost() -> Error {
    error!(Device, "it has stopped, or no longer answers. Check that machine, and start the worker again")
}

fn about(name: &str, error: Error) -> Error {
    error.about(format_args!("worker {name}"))
}

fn read<T: DeserializeOwned>(payload: &ZBytes) -> Result<T> {
    payloads::decode::<Answer<T>>(payload)?.map_err(payloads::Failure::into_error)
}

pub(super) struct Connection {
    /// The worker's address, as the user gave it.
    pub name: String,
    number: u64,
    inbox: Rc<Inbox>,
    /// The worker frees the device when this goes, also if the engine's process is killed.
    _presence: LivelinessToken,
    link: Link,
}

impl Connection {
    pub fn open(name: &str, credentials: Option<&Credentials>, inbox: &Rc<Inbox>) -> Result<Self> {
        let number = fresh_number()?;
        let losses = inbox.sender.clone();
        let results = inbox.sender.clone();
        let link = Link::open(name, credentials, move || _ = losses.send(Notice::Loss(number)))
            .map_err(|error| about(name, error))?;
        let subscriber = link.session.declare_subscriber(key_of(RESULT, number));
        let subscriber = subscriber
            .callback(move |sample| _ = results.send(Notice::Result(number, sample.payload().clone())));
        subscriber.background().wait().map_err(failed)?;
        let presence =
            link.session.liveliness().declare_token(key_of(CLIENT, number)).wait().map_err(failed)?;
        inbox
            .mailboxes
            .borrow_mut()
            .insert(number, Mailbox { name: name.into(), results: VecDeque::new(), failure: None });
        Ok(Self { name: name.into(), number, inbox: inbox.clone(), _presence: presence, link })
    }

    pub fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T> {
        let inbox = &self.inbox;
        inbox.receive(false)?;
        let number = inbox.calls.get() + 1;
        let replies = inbox.sender.clone();
        let end = inbox.sender.clone();
        inbox.calls.set(number);
        inbox.reply.take();
        let handler = CallbackDrop {
            callback: move |reply: Reply| {
                _ = replies
                    .send(Notice::Reply(number, reply.result().ok().map(|sample| sample.payload().clone())))
            },
            drop: move || _ = end.send(Notice::Reply(number, None)),
        };
        let query = self.link.session.get(key_of(CALL, self.number)).payload(payloads::encode(call));
        let query = query.consolidation(ConsolidationMode::None).express(true).timeout(LONGEST_CALL);
        query.with(handler).wait().map_err(|cause| about(&self.name, failed(cause)))?;
        loop {
            inbox.receive(true)?;
            if let Some(reply) = inbox.reply.take() {
                return reply
                    .map_or_else(|| Err(lost()), |reply| read(&reply))
                    .map_err(|error| about(&self.name, error));
            }
        }
    }

    pub fn next_result(&self) -> Result<Vec<Vec<f32>>> {
        loop {
            if let Some(values) = self.take_result() {
                return Ok(values);
            }
            self.poll(true)?;
        }
    }
}

impl Router for Connection {
    fn address(&self) -> Address {
        Address { name: self.name.clone(), worker: self.link.worker, client: self.number }
    }

    fn forward_to(&self, next: Address) -> Result<()> {
        self.call(&Call::Forward(next))
    }

    fn send(&self, batch: &Batch, inputs: Vec<Vec<f32>>, route: Vec<Subgraph>) -> Result<()> {
        let step = payloads::encode(&Step { batch: batch.clone(), inputs, route });
        self.link.session.publish(key_of(STEP, self.number), step).map_err(|error| about(&self.name, error))
    }

    fn poll(&self, wait: bool) -> Result<()> {
        self.inbox.receive(wait)
    }

    fn take_result(&self) -> Option<Vec<Vec<f32>>> {
        self.inbox.mailboxes.borrow_mut().get_mut(&self.number)?.results.pop_front()
    }
}

impl Drop for Connection {
    /// Waits a moment for the memory to be freed, which the next load may want to measure. After a failure, that
    /// would only delay the news of it.
    fn drop(&mut self) {
        self.inbox.mailboxes.borrow_mut().remove(&self.number);
        if self.inbox.failures.get() == 0 {
            let query =
                self.link.session.get(key_of(CALL, self.number)).payload(payloads::encode(&Call::Leave));
            _ = query.timeout(FAREWELL).wait().map(|replies| replies.recv());
        }
    }
}
