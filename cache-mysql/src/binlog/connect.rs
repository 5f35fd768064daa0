//! Opens a connection for the binlog. sqlx can't stream that, so another driver goes where the pool does.

use std::path::PathBuf;
use std::sync::Arc;

use mysql_async::prelude::Queryable;
use mysql_async::{
    BinlogStream, BinlogStreamRequest, ClientIdentity, Conn, OptsBuilder, Row, ServerError,
    SslOpts, from_row_opt,
};
use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::position::Position;
use crate::error::{Error, code};
use crate::server::{Flavor, Run};
use crate::session::Session;

/// An event may be as large as any statement.
const LARGEST_PACKET: usize = 1 << 30;
/// A server notices that a reader has left only when it sends something. The last setting has
/// MariaDB send its own kinds of event as they are.
const SETTINGS: &str = "SET @master_heartbeat_period = 10000000000, \
    @source_heartbeat_period = 10000000000, @mariadb_slave_capability = 4";

/// The driver forgives a certificate's wrong name only if the error's text has this word. rustls no
/// longer prints it, but does print the name that it has expected.
const ANY_NAME: &str = "NotValidForName";

/// A run of a server, and the way to its binlog.
pub(crate) struct Source<'a> {
    pub options: Arc<MySqlConnectOptions>,
    pub flavor: Flavor,
    pub session: &'a Session,
    pub run: &'a Run,
    /// Whether the server says that the pool's connections have TLS, which they may only prefer.
    pub has_tls: bool,
    /// The server closes another reader with the same one.
    pub reader_id: u32,
    /// The start of each file's name.
    pub stem: &'a str,
}

impl Source<'_> {
    pub(super) async fn stream_from(&self, start: Position) -> Result<BinlogStream, Error> {
        let mut connection = Conn::new(self.driver_options()).await.map_err(failed)?;
        let row: Option<Row> =
            connection.query_first(self.flavor.run_sql()).await.map_err(failed)?;
        let run = row.and_then(|row| from_row_opt(row).ok());
        if run.is_none_or(|(server, began)| Run { server, began } != *self.run) {
            return Err(Error::Binlog(
                "it has reached another server than the pool; point the pool at the primary alone"
                    .into(),
            ));
        }
        connection.query_drop(SETTINGS).await.map_err(failed)?;
        let file = format!("{}.{:06}", self.stem, start.file);
        let request = BinlogStreamRequest::new(self.reader_id);
        let request = request.with_filename(file.as_bytes()).with_pos(start.offset);
        connection.get_binlog_stream(request).await.map_err(|error| match error {
            mysql_async::Error::Server(ServerError {
                code: code::ACCESS_DENIED | code::PRIVILEGE_NEEDED,
                ..
            }) => self.session.missing_replication(),
            other => failed(other),
        })
    }

    fn driver_options(&self) -> OptsBuilder {
        let options = &*self.options;
        // sqlx shows the password and the certificates only in a URL, and panics on some names.
        let url = options.clone().username("user").host("host").to_url_lossy();
        let password = url.password().map(|it| percent_decode_str(it).decode_utf8_lossy());
        let parameter =
            |name| url.query_pairs().find(|(it, _)| it == name).map(|(_, it)| it.into_owned());
        let mode = options.get_ssl_mode();
        let checks_name = matches!(mode, MySqlSslMode::VerifyIdentity);
        let checks_chain = checks_name || matches!(mode, MySqlSslMode::VerifyCa);
        let has_tls = self.has_tls || checks_chain || matches!(mode, MySqlSslMode::Required);
        let tls = has_tls.then(|| {
            // The driver takes the process's provider, and panics if a build has two and none is chosen.
            #[allow(
                deprecated,
                reason = "ring builds without cmake; a program can install another"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
            let identity = parameter("ssl-cert").zip(parameter("ssl-key"));
            SslOpts::default()
                .with_danger_accept_invalid_certs(!checks_chain)
                .with_danger_skip_domain_validation(!checks_name)
                .with_danger_tls_hostname_override(
                    (checks_chain && !checks_name).then_some(ANY_NAME),
                )
                .with_root_certs(parameter("ssl-ca").map(file_or_pem).into_iter().collect())
                .with_client_identity(identity.map(|(certificate, key)| {
                    ClientIdentity::new(file_or_pem(certificate), file_or_pem(key))
                }))
        });
        OptsBuilder::default()
            .ip_or_hostname(options.get_host().trim_matches(['[', ']']))
            .tcp_port(options.get_port())
            .socket(options.get_socket().map(|path| path.to_string_lossy()))
            .prefer_socket(false)
            .user(Some(options.get_username()))
            .pass(password)
            // Tokens of cloud services go as plain text, so only to a server that has proved who it is.
            .enable_cleartext_plugin(checks_chain)
            .max_allowed_packet(Some(LARGEST_PACKET))
            .ssl_opts(tls)
    }
}

/// A certificate or key, as sqlx's URL has it.
fn file_or_pem<T: From<PathBuf> + From<Vec<u8>>>(shown: String) -> T {
    match shown.strip_prefix("file: ") {
        Some(path) => PathBuf::from(path).into(),
        None => shown.into_bytes().into(),
    }
}

pub(super) fn failed(error: mysql_async::Error) -> Error {
    Error::Binlog(error.to_string())
}
