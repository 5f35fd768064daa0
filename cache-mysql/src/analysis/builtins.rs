//! The server's own functions, by what their results depend on. One that is in no list is not followed.

use crate::lexer::is_among;

/// They combine rows, so a filter on their results says nothing of which rows matter.
const AGGREGATES: &str = "any_value avg bit_and bit_or bit_xor count cume_dist dense_rank first_value \
    group_concat grouping json_arrayagg json_objectagg lag last_value lead max median min nth_value \
    ntile percent_rank percentile_cont percentile_disc rank row_number st_collect std stddev \
    stddev_pop stddev_samp sum var_pop var_samp variance";

/// They depend only on their arguments, and on what `Session` compares.
const PURE: &str = "coalesce greatest if ifnull interval isnull least nullif row \
    abs acos asin atan atan2 bit_count ceil ceiling conv cos cot crc32 degrees exp floor ln log \
    log10 log2 mod pi pow power radians round sign sin sqrt tan truncate \
    ascii bin binary bit_length char char_length character_length charset coercibility collation \
    concat concat_ws convert elt export_set field find_in_set format from_base64 hex insert instr \
    lcase left length locate lower lpad ltrim make_set mid natural_sort_key oct octet_length ord \
    position quote regexp_instr regexp_like regexp_replace regexp_substr repeat replace reverse \
    right rpad rtrim soundex space strcmp substr substring substring_index to_base64 trim ucase \
    unhex upper weight_string \
    adddate addtime convert_tz date date_add date_format date_sub datediff day dayname dayofmonth \
    dayofweek dayofyear from_days from_unixtime hour last_day makedate maketime microsecond minute \
    month monthname period_add period_diff quarter sec_to_time second str_to_date subdate subtime \
    time time_format time_to_sec timediff timestamp timestampadd timestampdiff to_days to_seconds \
    week weekday weekofyear year yearweek \
    json_array json_array_append json_array_insert json_compact json_contains json_contains_path \
    json_depth json_equals json_exists json_extract json_insert json_keys json_length json_merge \
    json_merge_patch json_merge_preserve json_object json_overlaps json_pretty json_query json_quote \
    json_remove json_replace json_schema_valid json_search json_set json_type json_unquote \
    json_valid json_value \
    aes_decrypt aes_encrypt bin_to_uuid compress inet6_aton inet6_ntoa inet_aton inet_ntoa is_ipv4 \
    is_ipv6 is_uuid md5 sha sha1 sha2 uncompress uuid_to_bin \
    mbrcontains mbrintersects mbrwithin point st_asbinary st_asgeojson st_astext st_contains \
    st_distance st_distance_sphere st_geomfromgeojson st_geomfromtext st_intersects st_latitude \
    st_longitude st_srid st_within st_x st_y \
    current_role current_user database schema version";

/// The clock and chance are left to the `ttl`.
const UNREPEATABLE: &str = "curdate current_date current_time current_timestamp curtime localtime \
    localtimestamp now rand random_bytes sleep sysdate unix_timestamp utc_date utc_time \
    utc_timestamp uuid uuid_short";

const OF_SESSION: &str = "connection_id found_rows get_lock is_free_lock is_used_lock last_insert_id \
    lastval nextval release_all_locks release_lock row_count session_user setval system_user user";

pub(super) fn is_aggregate(name: &str) -> bool {
    is_among(name, AGGREGATES)
}

/// Whether it reads no table, and nothing that differs among the pool's connections.
pub(super) fn is_harmless(name: &str) -> bool {
    [AGGREGATES, PURE, UNREPEATABLE].iter().any(|list| is_among(name, list))
}

pub(super) fn reads_session(name: &str) -> bool {
    is_among(name, OF_SESSION)
}
