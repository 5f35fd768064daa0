//! Durations as people write them, in an attribute or in the environment.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);

/// The error is a message for whoever wrote `text` for `option`.
pub fn parse_duration(option: &str, text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("forever") {
        return match option {
            "ttl" | "max_stale" => Ok(Duration::MAX),
            _ => Err("only `ttl` and `max_stale` can be \"forever\"; give a length, as in \"30d\""
                .into()),
        };
    }
    if text
        .strip_prefix("PT")
        .or(text.strip_prefix('P'))
        .is_some_and(|it| it.starts_with(char::is_numeric))
    {
        return Err(format!("{text:?} is in the form of ISO 8601; write a duration as \"1h 30m\""));
    }
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("`M` could be minutes or months; write `m` or `months`".into());
    }
    if text != "0" && text.parse::<f64>().is_ok() {
        return Err(format!("this duration has no unit; for seconds, write \"{text}s\""));
    }
    if text.starts_with('-') {
        return Err(format!("`{option}` can't be negative"));
    }
    if ["never", "infinite", "infinity", "inf", "none"].contains(&&*text.to_lowercase()) {
        return Err(match option {
            "ttl" | "max_stale" => {
                format!("{text:?} is not a duration; for no end, write \"forever\"")
            }
            _ => format!("{text:?} is not a duration; give a length, or leave `{option}` out"),
        });
    }
    if text.as_bytes().array_windows().any(|&[comma, next]| comma == b',' && next.is_ascii_digit())
    {
        return Err(format!("{text:?} has a comma in a number; write a fraction as in \"1.5s\""));
    }
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(span) if span <= LONGEST => Ok(span),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
            Err(format!("`{option}` is too long; the limit is 100 years"))
        }
        Err(humantime::DurationError::UnknownUnit { unit, value, .. }) => Err(match &*unit {
            "" => format!("the {value} in {text:?} has no unit; write one as in \"1h 30m\""),
            _ => format!("`{unit}` is not a unit of time; write `ms`, `s`, `m`, `h` or `d`"),
        }),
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
        assert_eq!(parse_duration("ttl", " forever "), Ok(Duration::MAX));
    }

    #[test]
    fn doubtful_durations_name_their_cause() {
        let causes = [
            ("2M", "minutes or months"),
            ("20", "no unit"),
            ("", "not a duration"),
            ("PT5M", "ISO 8601"),
            ("soon", "not a duration"),
            ("-5s", "can't be negative"),
            ("1,5s", "has a comma"),
            ("1h 30", "the 30 in \"1h 30\" has no unit"),
            ("20 minuten", "`minuten` is not a unit"),
            ("never", "write \"forever\""),
            ("101years", "too long"),
            ("99999999999999999999s", "too long"),
        ];
        for (text, cause) in causes {
            assert!(parse_duration("ttl", text).unwrap_err().contains(cause), "{text:?}");
        }
        assert!(parse_duration("idle", "forever").unwrap_err().contains("only `ttl` and"));
    }
}
