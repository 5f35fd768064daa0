//! Two series of faults, which overlap: one of the backend, and one of the database and the processes.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::coverage::Case;
use super::database::TABLES;
use super::line::Condition;
use super::node::Node;
use super::poller::MAX_LAG;
use super::run::World;
use crate::link::Health;
use crate::masters::SLOTS;

pub struct Faults<'a> {
    pub world: &'a World,
    pub nodes: &'a RefCell<Vec<Node>>,
    pub random: Rng,
}

impl Faults<'_> {
    async fn pause(&mut self, most_millis: u64) {
        sleep(Duration::from_millis(self.random.u64(1..=most_millis))).await;
    }

    /// That part of one process, or of all.
    fn pick<T>(&mut self, part: impl Fn(&Node) -> T) -> Vec<T> {
        let nodes = self.nodes.borrow();
        match self.random.u8(..2) {
            0 => nodes.iter().map(part).collect(),
            _ => vec![part(&nodes[self.random.usize(..nodes.len())])],
        }
    }

    pub async fn strike_backend(mut self) {
        loop {
            self.pause(200).await;
            let store = &self.world.store;
            match self.random.u8(..8) {
                0 => (0..8).for_each(|_| store.cells.evict(self.random.usize(..))),
                1 if store.count() > 1 => {
                    store.move_slot(self.random.u16(..SLOTS), self.random.usize(..store.count()));
                }
                1..=3 => self.roll_backend_back().await,
                _ => self.cut_links().await,
            }
        }
    }

    /// A store that tells nothing of its servers goes back too, and no process can notice that.
    async fn roll_backend_back(&mut self) {
        let store = &self.world.store;
        let snapshot = store.snapshot();
        self.pause(400).await;
        store.go_back(self.random.usize(..store.count().max(1)), &snapshot).await;
        self.world.history.note(None, Case::BackendRollback);
    }

    async fn cut_links(&mut self) {
        let healths = [Health::Good, Health::Flaky, Health::Silent, Health::Refusing];
        let health = self.random.choice(healths).unwrap();
        let deaf = health == Health::Good || self.random.bool();
        let links = self.pick(|node| node.link.clone());
        self.world.history.note(None, Case::BackendOutage);
        for link in &links {
            link.set_health(health);
            link.set_deaf(deaf);
        }
        self.pause(350).await;
        for link in &links {
            link.set_health(Health::Good);
            link.set_deaf(false);
            if health == Health::Silent {
                (0..self.world.store.count()).for_each(|master| link.reconnect(master));
            }
        }
    }

    pub async fn strike_database(mut self) {
        let database = &self.world.database;
        let mut backup = database.lock().back_up();
        loop {
            self.pause(200).await;
            match self.random.u8(..14) {
                0 => self.replace_process().await,
                1 => database.lock().migrate(Some(self.random.usize(..TABLES))),
                2 => database.lock().migrate(None),
                3 => backup = database.lock().back_up(),
                4 => database.lock().go_back(&backup),
                5 => self.fail_over().await,
                _ => self.cut_lines().await,
            }
        }
    }

    async fn replace_process(&mut self) {
        let number = self.nodes.borrow().iter().map(|node| node.client.process).max().unwrap() + 1;
        let new = Node::start(self.world, number, &mut self.random).await;
        let place = self.random.usize(..self.nodes.borrow().len());
        std::mem::replace(&mut self.nodes.borrow_mut()[place], new).crash();
        self.world.history.note(None, Case::ProcessCrash);
    }

    /// To a standby that lacks the last commits.
    async fn fail_over(&mut self) {
        let standby = self.world.database.lock().back_up();
        self.pause(100).await;
        self.world.database.lock().go_back(&standby);
    }

    /// The polls suffer, or the queries, or both.
    async fn cut_lines(&mut self) {
        let conditions =
            [Condition::Slow, Condition::Failing, Condition::Failing, Condition::Stalled];
        let condition = self.random.choice(conditions).unwrap();
        let which = self.random.choice([0..1, 0..1, 0..2, 0..2, 1..2]).unwrap();
        let lines = self.pick(|node| [&node.poll_line, &node.client.line].map(Arc::clone));
        let lines: Vec<_> = lines.iter().flat_map(|both| &both[which.clone()]).collect();
        lines.iter().for_each(|line| line.set(condition));
        // Most outlast `max_lag` by far, so that values get too old.
        sleep(self.random.choice([0, 2, 2]).unwrap() * MAX_LAG).await;
        self.pause(300).await;
        lines.iter().for_each(|line| line.set(Condition::Good));
    }
}
