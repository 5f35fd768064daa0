//! Today's code, taking the commands that the release was given.

use seawall::Mode;
use seawall::testing::Isolation;
use test_servers::{Server, wait_for};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::commands::{Interpreter, patient};
use crate::support::{on_redis, secs, start};

pub async fn isolate(server: &Server, mode: Mode) -> Isolation {
    start(patient(on_redis(server.url()).mode(mode))).await.isolate()
}

/// It has a runtime of its own, so it shares no cache with another.
pub struct Peer {
    interpreter: Interpreter,
    _isolation: Isolation,
    runtime: Runtime,
}

impl Peer {
    pub fn start(server: &Server, mode: Mode) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let _isolation = runtime.block_on(isolate(server, mode));
        Self { interpreter: Interpreter::default(), _isolation, runtime }
    }

    pub fn ask(&mut self, command: &str) -> String {
        let answer = async { timeout(secs(30), self.interpreter.answer(command)).await };
        self.runtime.block_on(answer).unwrap_or_else(|_| panic!("no answer to `{command}`"))
    }

    #[track_caller]
    pub fn expect(&mut self, command: &str, answer: &str) {
        assert_eq!(self.ask(command), answer, "the answer to `{command}`");
    }

    pub fn until(&mut self, command: &str, answer: &str) {
        wait_for(&format!("`{command}` to give `{answer}`"), || self.ask(command) == answer);
    }
}
