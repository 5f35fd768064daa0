//! What a server answered.

use cache_core::backend::Result;
use redis::{FromRedisValue, Value};

use crate::cutoffs::Stamp;
use crate::error::{ErrorReply, unexpected};
use crate::header::Millis;
use crate::resp::Frame;

#[derive(Clone)]
pub(crate) struct Reply {
    pub value: std::result::Result<Value, ErrorReply>,
    /// The server's time, or a little later.
    pub now: Millis,
    pub cutoffs: Stamp,
}

impl Reply {
    pub fn new(frame: Frame, now: Millis) -> Self {
        Self { value: frame.map_err(ErrorReply::new), now, cutoffs: Stamp::Unknown }
    }

    pub fn error(&self) -> Option<&ErrorReply> {
        self.value.as_ref().err()
    }

    pub fn error_code(&self) -> Option<&str> {
        self.error().map(ErrorReply::code)
    }

    /// Keeps `secret`, which the command held, out of any error.
    pub fn hiding(mut self, secret: &[u8]) -> Self {
        if let Err(error) = &mut self.value {
            error.hide(secret);
        }
        self
    }

    pub fn into_value(self) -> Result<Value> {
        self.value.map_err(|error| error.to_error())
    }

    pub fn parse<T: FromRedisValue>(self) -> Result<T> {
        T::from_redis_value(self.into_value()?).map_err(|_| unexpected())
    }

    /// A key's text. A key of another type has none.
    pub fn into_text(self) -> Result<Option<Vec<u8>>> {
        match self.value {
            Ok(Value::BulkString(text)) => Ok(Some(text)),
            Err(error) if error.code() != "WRONGTYPE" => Err(error.to_error()),
            _ => Ok(None),
        }
    }
}
