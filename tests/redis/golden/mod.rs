//! Today's code against what released builds really wrote. `scripts/capture-golden` makes the files
//! in `releases`.

#[path = "../../compatibility/src/bin/peer/caches.rs"]
mod caches;
#[path = "../../compatibility/src/bin/peer/commands.rs"]
mod commands;
#[path = "../../compatibility/src/bin/peer/database.rs"]
mod database;

mod fields;
mod notices;
mod peer;
mod reading;
mod release;
mod scene;
