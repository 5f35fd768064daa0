//! Sizes in bytes, as people write them.

/// The error is a message for whoever wrote `text`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let unit = text.trim_start_matches(|c: char| !c.is_alphabetic());
    let number = text.strip_suffix(unit).unwrap_or(text).trim();
    if unit.is_empty() && number.parse::<f64>().is_ok_and(|number| number >= 0.0) {
        return Err(format!("this size has no unit; write \"{number}B\" or \"{number}MiB\""));
    }
    parse_size::parse_size(text).map_err(|error| match error {
        _ if number.starts_with('-') => "a size can't be negative".to_owned(),
        _ if number.contains(',') => {
            format!("{text:?} has a comma in its number; write a fraction as in \"1.5GB\"")
        }
        parse_size::Error::InvalidDigit if number.parse::<f64>().is_ok() => {
            format!(
                "`{unit}` is not a unit of size; write `B`, `KiB`, `MiB`, `GiB`, `kB`, `MB` or `GB`"
            )
        }
        parse_size::Error::PosOverflow => format!("{text:?} is too large a size"),
        _ => format!("{text:?} is not a size; write one as \"512KiB\", \"64MiB\" or \"1.5GB\""),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in
            ["64MiB", "64 MiB", " 64mib\r\n", "64Mi", "65_536 KiB", "0.0625GiB", "67108864 B"]
        {
            assert_eq!(parse_size(text), Ok(64 << 20), "{text:?}");
        }
        for text in ["64MB", "64 mb", "64M", "0.064 GB"] {
            assert_eq!(parse_size(text), Ok(64_000_000), "{text:?}");
        }
    }

    #[test]
    fn doubtful_sizes_name_their_cause() {
        let causes = [
            ("64", "no unit"),
            ("", "not a size"),
            ("MiB", "not a size"),
            ("-5MB", "can't be negative"),
            ("-1", "can't be negative"),
            ("1,5GB", "has a comma"),
            ("64 megs", "`megs` is not a unit"),
            ("99999999999EB", "too large"),
        ];
        for (text, cause) in causes {
            assert!(parse_size(text).unwrap_err().contains(cause), "{text:?}");
        }
    }
}
