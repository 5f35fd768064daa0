//! The state of a connection that decides what a statement means, and what it sees.

use crate::error::Error;

/// Tells one run of one server's database from any other.
pub(crate) const SERVER: &str =
    "concat(extract(epoch FROM pg_postmaster_start_time()), '/', current_database())";

/// An array for [`Session::read`]. Its first element is [`SERVER`].
pub(crate) fn state_sql() -> String {
    format!(
        "ARRAY[{SERVER}, current_user::text, session_user::text, current_setting('search_path'), \
         current_setting('TimeZone'), CASE WHEN pg_my_temp_schema() = 0 THEN '' WHEN EXISTS (\
         SELECT FROM pg_catalog.pg_class WHERE relnamespace = pg_my_temp_schema()) THEN 'temporary' \
         ELSE '' END]"
    )
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Session {
    pub role: String,
    login: String,
    pub search_path: String,
    time_zone: String,
    /// One could hide a table of the same name.
    pub has_temporary_tables: bool,
}

impl Session {
    /// The server, and the session on it.
    pub fn read(state: Vec<String>) -> Result<(String, Self), Error> {
        let [server, role, login, search_path, time_zone, temporary] =
            state.try_into().map_err(|_| Error::unreadable("a session's state"))?;
        let has_temporary_tables = !temporary.is_empty();
        Ok((server, Self { role, login, search_path, time_zone, has_temporary_tables }))
    }

    /// The same in every process and release, since it is part of keys.
    pub fn digest(&self) -> u64 {
        let parts = [&self.role, &self.login, &self.search_path, &self.time_zone];
        xxhash_rust::xxh3::xxh3_64(parts.map(String::as_str).join("\0").as_bytes())
    }
}

/// A session, with the names and values of the settings that a load has set in it.
#[derive(Clone, Debug)]
pub struct Surroundings {
    pub(crate) session: Session,
    pub(crate) settings: Vec<(String, String)>,
}
