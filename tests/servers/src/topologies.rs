use crate::{Server, wait_for};

const FAST_SYNC: &str = "repl-diskless-sync-delay 0";

fn hosts(servers: &[Server]) -> String {
    let hosts: Vec<_> = servers.iter().map(|server| format!("127.0.0.1:{}", server.port)).collect();
    hosts.join(",")
}

fn wait_until_synced(replica: &Server) {
    wait_for("a replica", || replica.info("replication").contains("master_link_status:up"));
}

/// Three masters, and any replicas after them.
pub struct Cluster {
    pub nodes: Vec<Server>,
}

impl Cluster {
    pub fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for slots in [0..=5460, 5461..=10922, 10923..=16383] {
            let epoch = cluster.nodes.len() + 1;
            let node = Self::node();
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
            let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
            node.run(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
            cluster.join(node);
        }
        cluster.wait_until_ok();
        cluster
    }

    fn node() -> Server {
        let config =
            "cluster-enabled yes\ncluster-node-timeout 1500\ncluster-require-full-coverage no";
        Server::with_config(&format!("{config}\n{FAST_SYNC}"), &[])
    }

    fn join(&mut self, node: Server) {
        for other in &self.nodes {
            other.run(&format!("CLUSTER MEET 127.0.0.1 {}", node.port));
        }
        self.nodes.push(node);
    }

    pub fn wait_until_ok(&self) {
        wait_for("the Cluster", || {
            self.nodes.iter().all(|node| {
                let nodes: String = node.query(&["CLUSTER", "NODES"]);
                let knows_all =
                    nodes.lines().count() == self.nodes.len() && !nodes.contains("handshake");
                knows_all && node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
            })
        });
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].query(&["CLUSTER", "MYID"])
    }

    pub fn add_replica_of(&mut self, master: usize) {
        self.join(Self::node());
        self.wait_until_ok();
        let replica = self.nodes.last().unwrap();
        replica.run(&format!("CLUSTER REPLICATE {}", self.id(master)));
        wait_until_synced(replica);
        let is_known =
            |node: &Server| node.query::<String>(&["CLUSTER", "NODES"]).contains("slave");
        wait_for("all to know the replica", || self.nodes.iter().all(is_known));
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", hosts(&self.nodes))
    }

    /// The key's slot, and the master that has it at the start.
    pub fn place_of(&self, key: &str) -> (u16, usize) {
        let slot: u16 = self.nodes[1].query(&["CLUSTER", "KEYSLOT", key]);
        (slot, usize::from(slot > 5460) + usize::from(slot > 10922))
    }

    /// [`Server::fill`] for each of the first masters.
    pub fn fill(&self, count: u32) {
        for (master, tag) in ["{b}", "{c}", "{a}"].into_iter().enumerate() {
            self.nodes[master].fill(tag, count);
        }
    }

    pub fn begin_migration(&self, slot: u16, from: usize, to: usize) {
        self.nodes[to].run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        self.nodes[from].run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
    }

    pub fn move_keys(&self, slot: u16, from: usize, to: usize) {
        let (source, port) = (&self.nodes[from], self.nodes[to].port.to_string());
        for key in
            source.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot.to_string(), "999"])
        {
            source.query::<()>(&["MIGRATE", "127.0.0.1", &port, &key, "0", "5000", "REPLACE"]);
        }
    }

    pub fn end_migration(&self, slot: u16, from: usize, to: usize) {
        self.move_keys(slot, from, to);
        for node in [to, from] {
            self.nodes[node].run(&format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to)));
        }
    }
}

/// A master named `main`, its replica, and two sentinels.
pub struct Sentinels {
    pub master: Server,
    pub replica: Server,
    pub sentinels: Vec<Server>,
}

impl Sentinels {
    pub fn start() -> Self {
        let master = Server::with_config(FAST_SYNC, &[]);
        let port = master.port;
        let replica = Server::with_config(&format!("{FAST_SYNC}\nreplicaof 127.0.0.1 {port}"), &[]);
        wait_until_synced(&replica);
        let config = format!(
            "sentinel monitor main 127.0.0.1 {port} 1\n\
             sentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000"
        );
        let sentinels = (0..2).map(|_| Server::with_config(&config, &["--sentinel"])).collect();
        Self { master, replica, sentinels }
    }

    pub fn wait_until_ready_to_fail_over(&self) {
        let is_ready = |it: &Server| it.info("sentinel").contains("slaves=1,sentinels=2");
        wait_for("the sentinels to meet", || self.sentinels.iter().all(is_ready));
    }

    pub fn wait_until_failed_over(&self) {
        let names_replica = |it: &Server| {
            let (_, port): (String, u16) =
                it.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]);
            port == self.replica.port
        };
        wait_for("the failover", || self.sentinels.iter().all(names_replica));
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main", hosts(&self.sentinels))
    }
}
