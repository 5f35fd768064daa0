//! The servers that are in use, by address.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::address::Endpoint;
use crate::server::{Server, ServerConfig};

pub(crate) struct Pool {
    pub config: Arc<ServerConfig>,
    servers: Mutex<BTreeMap<Endpoint, Arc<Server>>>,
}

impl Pool {
    pub fn new(config: ServerConfig) -> Self {
        Self { config: Arc::new(config), servers: Mutex::default() }
    }

    /// The server at `endpoint`, which connects at its first request.
    pub fn server(&self, endpoint: &Endpoint) -> Arc<Server> {
        let new = || Server::new(Arc::new(endpoint.clone()), Arc::clone(&self.config));
        Arc::clone(self.servers.lock().entry(endpoint.clone()).or_insert_with(new))
    }

    /// Closes the connections to servers that nothing else refers to.
    pub fn forget_unused(&self) {
        self.servers.lock().retain(|_, server| Arc::strong_count(server) > 1);
    }
}
