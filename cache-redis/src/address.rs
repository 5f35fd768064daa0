//! Reads a Redis URL. No message repeats any of it, since any part could be a misplaced password.

use std::fmt;

use percent_encoding::percent_decode_str;

/// What is wrong with a Redis URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum UrlError {
    #[error(
        "the URL must start with redis://, rediss://, redis+sentinel://, redis+cluster:// or \
         unix://, as in redis://127.0.0.1:6379"
    )]
    Scheme,
    #[error("rediss:// and valkeys:// need seawall's feature `redis-tls`")]
    TlsFeature,
    #[error("the URL's host is missing or malformed; an IPv6 address goes in brackets")]
    Host,
    #[error("the URL's port must be a number from 1 to 65535")]
    Port,
    #[error("several hosts need redis+sentinel:// or redis+cluster://")]
    SeveralHosts,
    #[error("the URL's path must be a database number, as in redis://host/0")]
    Database,
    #[error("Redis Cluster has only database 0; remove the URL's path")]
    ClusterDatabase,
    #[error("a Sentinel URL needs the master's name, as in redis+sentinel://host:26379/mymaster")]
    MasterName,
    #[error("the URL takes no `?` options but Sentinel's `sentinel_user` and `sentinel_password`")]
    Query,
    #[error("the URL needs `user:password@`, `:password@` or `user:@` before its host, in UTF-8")]
    Credentials,
    #[error("a socket's URL has its whole path, and no TLS, as in unix:///run/redis.sock?db=0")]
    Socket,
    #[error("the URL can't turn verification off; set SEAWALL_TLS_INSECURE=true instead")]
    Insecure,
    #[error("the system's trusted certificates can't be read; check SSL_CERT_FILE")]
    NoTrustedRoots,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Endpoint {
    /// Without a port, the path of a Unix socket.
    pub host: String,
    pub port: Option<u16>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: u32,
    pub tls: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    Standalone,
    Sentinel { master: String, login: Login },
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub topology: Topology,
    /// The server, the sentinels or some of the Cluster's nodes.
    pub seeds: Vec<Endpoint>,
    pub login: Login,
}

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Login").field("database", &self.database).finish_non_exhaustive()
    }
}

fn decoded(text: &str) -> Result<Option<String>, UrlError> {
    let text = percent_decode_str(text).decode_utf8().map_err(|_| UrlError::Credentials)?;
    Ok(Some(text.into_owned()).filter(|text| !text.is_empty()))
}

impl Address {
    /// The `url` crate takes no list of hosts.
    pub fn parse(url: &str) -> Result<Self, UrlError> {
        // Quotes survive in some env files.
        let url = url.trim().trim_matches(['"', '\'']).trim();
        let (scheme, rest) = url.split_once("://").ok_or(UrlError::Scheme)?;
        let scheme = scheme.to_ascii_lowercase();
        let (transport, scheme_suffix) = scheme.split_once('+').unwrap_or((&scheme, ""));
        if rest.ends_with("#insecure") || rest.ends_with("ssl_cert_reqs=none") {
            return Err(UrlError::Insecure);
        }
        let tls = match (transport, scheme_suffix) {
            ("unix", "") | ("redis" | "valkey", "unix") => return Self::of_socket(rest),
            (_, "unix") => return Err(UrlError::Socket),
            ("redis" | "valkey", _) => false,
            ("rediss" | "valkeys", _) if cfg!(feature = "tls") => true,
            ("rediss" | "valkeys", _) => return Err(UrlError::TlsFeature),
            _ => return Err(UrlError::Scheme),
        };
        // The last `@` ends the password, so one that was not percent-encoded still works.
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or((":", rest));
        let (user, password) = credentials.split_once(':').ok_or(UrlError::Credentials)?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut path = path.trim_end_matches('/');

        let (topology, default_port) = match scheme_suffix {
            "sentinel" => {
                let master;
                (master, path) = path.split_once('/').unwrap_or((path, ""));
                let master = decoded(master).ok().flatten().ok_or(UrlError::MasterName)?;
                let login = sentinel_login(query, tls)?;
                (Topology::Sentinel { master, login }, 26379)
            }
            "" | "cluster" if !query.is_empty() => return Err(UrlError::Query),
            "cluster" if !matches!(path, "" | "0") => return Err(UrlError::ClusterDatabase),
            "cluster" => (Topology::Cluster, 6379),
            "" if hosts.contains(',') => return Err(UrlError::SeveralHosts),
            "" => (Topology::Standalone, 6379),
            _ => return Err(UrlError::Scheme),
        };
        let seeds = hosts.trim_end_matches(',').split(',');
        let seeds = seeds.map(|host| Endpoint::parse(host.trim(), default_port));
        Ok(Self {
            topology,
            seeds: seeds.collect::<Result<_, _>>()?,
            login: Login {
                user: decoded(user)?,
                password: decoded(password)?,
                database: match path {
                    "" => 0,
                    number => number.parse().map_err(|_| UrlError::Database)?,
                },
                tls,
            },
        })
    }

    /// Reads `[user:password@]/path[?db=0]`. Other clients put the login among the options too.
    fn of_socket(rest: &str) -> Result<Self, UrlError> {
        let (credentials, rest) = match rest.starts_with('/') {
            true => (":", rest),
            false => rest.split_at(rest.rfind("@/").ok_or(UrlError::Socket)?),
        };
        let (user, password) = credentials.split_once(':').ok_or(UrlError::Credentials)?;
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut login =
            Login { user: decoded(user)?, password: decoded(password)?, ..Login::default() };
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=').ok_or(UrlError::Socket)? {
                ("db", number) => login.database = number.parse().map_err(|_| UrlError::Socket)?,
                ("user" | "username", user) => login.user = decoded(user)?,
                ("pass" | "password", password) => login.password = decoded(password)?,
                _ => return Err(UrlError::Socket),
            }
        }
        let path = decoded(path.trim_start_matches('@')).ok().flatten().filter(|path| path != "/");
        let socket = Endpoint { host: path.ok_or(UrlError::Socket)?, port: None };
        Ok(Self { topology: Topology::Standalone, seeds: vec![socket], login })
    }
}

fn sentinel_login(query: &str, tls: bool) -> Result<Login, UrlError> {
    let mut login = Login { tls, ..Login::default() };
    for option in query.split('&').filter(|option| !option.is_empty()) {
        match option.split_once('=') {
            Some(("sentinel_user", user)) => login.user = decoded(user)?,
            Some(("sentinel_password", password)) => login.password = decoded(password)?,
            _ => return Err(UrlError::Query),
        }
    }
    Ok(login)
}

impl Endpoint {
    fn parse(text: &str, default_port: u16) -> Result<Self, UrlError> {
        let (host, port) = match text.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']').ok_or(UrlError::Host)?,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:".contains(c);
        if host.is_empty() || !host.chars().all(is_allowed) || port.matches(':').count() > 1 {
            return Err(UrlError::Host);
        }
        let port = match port {
            "" => Some(default_port),
            _ => port.strip_prefix(':').and_then(|port| port.parse().ok()),
        };
        Ok(Self {
            host: host.to_owned(),
            port: Some(port.filter(|port| *port != 0).ok_or(UrlError::Port)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    use super::*;

    fn parse(url: &str) -> Address {
        Address::parse(url).unwrap()
    }

    #[test]
    fn urls_are_read_as_people_type_them() {
        let clean = parse("redis://localhost:6379/0");
        let typed = ["redis://localhost ", "\"redis://localhost/\"", "REDIS://localhost:6379\r\n"];
        for url in typed {
            assert_eq!(parse(url), clean, "{url:?}");
        }
        let cluster = parse("redis+cluster://a:1,[::1]:2");
        assert_eq!(parse("redis+cluster://a:1, [::1]:2,"), cluster);
        assert_eq!(cluster.seeds[1].host, "::1");
        for url in ["redis://me:p%40s%2F%23@h/3", "redis://me:p@s/#@h/3"] {
            let login = parse(url).login;
            assert_eq!(login.user.as_deref(), Some("me"));
            assert_eq!((login.password.as_deref(), login.database), (Some("p@s/#"), 3));
        }
    }

    #[test]
    fn valkey_and_sockets_have_urls() {
        assert_eq!(parse("valkey+cluster://a,b"), parse("redis+cluster://a,b"));
        let socket = parse("unix://me:p@ss@/run/a%20b.sock?db=2");
        assert_eq!(parse("valkey+unix:///run/a b.sock?user=me&pass=p@ss&db=2 "), socket);
        assert_eq!(socket.seeds, [Endpoint { host: "/run/a b.sock".into(), port: None }]);
        assert_eq!((socket.login.password.as_deref(), socket.login.database), (Some("p@ss"), 2));
    }

    #[test]
    fn sentinels_have_their_own_login() {
        let address = parse("redis+sentinel://:data@a,b:1/main/2?sentinel_password=watch");
        let Topology::Sentinel { master, login } = &address.topology else {
            panic!("{address:?}");
        };
        assert_eq!((master.as_str(), login.password.as_deref()), ("main", Some("watch")));
        assert_eq!((address.seeds[0].port, address.login.database), (Some(26379), 2));
        assert!(!format!("{address:?}").contains("watch"));
    }

    #[test]
    fn a_malformed_url_names_its_cause() {
        let causes = [
            ("localhost:6379", UrlError::Scheme),
            ("http://h", UrlError::Scheme),
            ("redis://", UrlError::Host),
            ("redis://::1", UrlError::Host),
            ("redis://h:99999", UrlError::Port),
            ("redis://a,b", UrlError::SeveralHosts),
            ("redis://h/cache", UrlError::Database),
            ("redis://secret@h", UrlError::Credentials),
            ("redis://h?timeout=1", UrlError::Query),
            ("redis+cluster://h/1", UrlError::ClusterDatabase),
            ("redis+sentinel://h", UrlError::MasterName),
            ("unix://redis.sock", UrlError::Socket),
            ("rediss+unix:///redis.sock", UrlError::Socket),
            ("rediss://h/#insecure", UrlError::Insecure),
        ];
        for (url, cause) in causes {
            assert_eq!(Address::parse(url), Err(cause), "{url}");
        }
    }

    #[test]
    fn any_text_is_an_address_or_an_error() {
        let pieces = vec![
            "redis://",
            "redis+sentinel://",
            "redis+cluster://",
            "unix://",
            "h",
            ":",
            "@",
            "/",
            "?",
            ",",
            "[",
            "]",
            "%",
            "%ff",
            "1",
            "é",
            " ",
            "=",
        ];
        let urls = proptest::collection::vec(proptest::sample::select(pieces), 0..9);
        let check = |(pieces, noise): (Vec<&str>, String)| {
            for url in [pieces.concat(), format!("redis://{}", pieces.concat()), noise] {
                if let Ok(address) = Address::parse(&url) {
                    prop_assert!(address.seeds.iter().all(|seed| !seed.host.is_empty()));
                }
            }
            Ok(())
        };
        TestRunner::deterministic().run(&(urls, any::<String>()), check).unwrap();
    }
}
