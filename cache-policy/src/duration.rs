//! Durations as people write them, in an attribute or in the environment.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);

/// The error is a message for whoever wrote `text` for `option`.
pub fn parse_duration(option: &str, text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("forever") {
        return match option {
            "max_stale" => Ok(Duration::MAX),
            _ => Err("only `max_stale` can be \"forever\"; give a length, as in \"30d\"".into()),
        };
    }
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("`M` could be minutes or months; write `m` or `months`".into());
    }
    if text != "0" && text.parse::<f64>().is_ok() {
        return Err(format!("this duration has no unit; for seconds, write \"{text}s\""));
    }
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(span) if span <= LONGEST => Ok(span),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
            Err(format!("`{option}` is too long; the limit is 100 years"))
        }
        Err(_) => Err(format!(
            "{text:?} is not a duration; write one as \"250ms\", \"20s\" or \"1h 30m\""
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for text in ["2m", "2 m", " 2min ", "2 Minutes", "120S", "1m 60s", "0.5m 90 sec", "2m\r\n"]
        {
            assert_eq!(parse_duration("ttl", text), Ok(Duration::from_secs(120)), "{text:?}");
        }
        assert_eq!(parse_duration("max_stale", "Forever"), Ok(Duration::MAX));
    }

    #[test]
    fn doubtful_durations_name_their_cause() {
        let causes = [
            ("2M", "minutes or months"),
            ("20", "no unit"),
            ("", "not a duration"),
            ("-5s", "not a duration"),
            ("1,5s", "not a duration"),
            ("forever", "only `max_stale`"),
            ("101years", "too long"),
            ("99999999999999999999s", "too long"),
        ];
        for (text, cause) in causes {
            assert!(parse_duration("ttl", text).unwrap_err().contains(cause), "{text:?}");
        }
    }
}
