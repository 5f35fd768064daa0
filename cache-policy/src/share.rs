//! A share of all calls, as people write it in the environment.

/// Gives a number from 0 to 1. The error is a message for whoever wrote `text`.
pub fn parse_share(text: &str) -> Result<f64, String> {
    let text = text.trim();
    if ["off", "false", "no", "none"].contains(&&*text.to_lowercase()) {
        return Ok(0.0);
    }
    let percent = text.strip_suffix('%').map(str::trim_end);
    match (percent.unwrap_or(text).parse::<f64>(), percent) {
        (Ok(number @ 0.0..=100.0), Some(_)) => Ok(number / 100.0),
        (Ok(number @ 0.0..1.0), None) => Ok(number),
        (Ok(1.0), None) => {
            Err("1 could be one in a hundred, or all; write \"1%\" or \"100%\"".into())
        }
        (Ok(1.0..=100.0), None) => Err(format!("this share has no unit; write \"{text}%\"")),
        (Ok(_), _) => Err("a share must be from 0% to 100%".into()),
        (Err(_), _) if text.contains(',') => {
            Err(format!("{text:?} has a comma in its number; write a fraction as in \"0.1%\""))
        }
        (Err(_), _) => Err(format!("{text:?} is not a share; write one as \"0.1%\", or \"off\"")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_read_as_people_type_them() {
        for (texts, share) in [
            (&["0.1%", " 0.1 %\r\n", ".1%", "0.001", "1e-3"][..], 0.001),
            (&["100%", "100.0 %"], 1.0),
            (&["0", "0%", "off", "OFF", "false"], 0.0),
        ] {
            texts.iter().for_each(|text| assert_eq!(parse_share(text), Ok(share), "{text:?}"));
        }
    }

    #[test]
    fn doubtful_shares_name_their_cause() {
        let causes = [
            ("1", "\"1%\" or \"100%\""),
            ("5", "write \"5%\""),
            ("101%", "from 0% to 100%"),
            ("-1%", "from 0% to 100%"),
            ("NaN", "from 0% to 100%"),
            ("0,1%", "has a comma"),
            ("on", "not a share"),
        ];
        for (text, cause) in causes {
            assert!(parse_share(text).unwrap_err().contains(cause), "{text:?}");
        }
    }
}
