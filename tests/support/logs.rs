//! Collects what the current thread logs.

use std::io::Write;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::Level;
use tracing::subscriber::DefaultGuard;

#[derive(Clone, Default)]
struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub struct Logs {
    buffer: Buffer,
    _guard: Option<DefaultGuard>,
}

impl Logs {
    pub fn capture(level: Level) -> Self {
        // With only one subscriber alive, tracing lets the first thread to reach an event decide
        // for all whether it is wanted. A second one makes it ask each time.
        static SECOND: std::sync::LazyLock<tracing::Dispatch> =
            std::sync::LazyLock::new(|| tracing_subscriber::registry().into());
        std::sync::LazyLock::force(&SECOND);
        let buffer = Buffer::default();
        let writer = buffer.clone();
        let subscriber = tracing_subscriber::fmt().with_max_level(level).without_time();
        let subscriber = subscriber.with_writer(move || writer.clone()).finish();
        Self { buffer, _guard: Some(tracing::subscriber::set_default(subscriber)) }
    }

    /// The warnings of all threads, for a test that has its process to itself.
    pub fn capture_everywhere() -> Self {
        let buffer = Buffer::default();
        let writer = buffer.clone();
        tracing_subscriber::fmt()
            .with_max_level(Level::WARN)
            .with_writer(move || writer.clone())
            .init();
        Self { buffer, _guard: None }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.buffer.0.lock()).into_owned()
    }

    pub fn count(&self, words: &str) -> usize {
        self.text().matches(words).count()
    }
}
