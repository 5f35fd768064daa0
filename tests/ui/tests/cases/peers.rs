use seawall::cached;

#[cached(ttl = "1h", time_to_idle = 60)]
async fn idle_of_moka() {}

#[cached(ttl = "1h", result_fallback = true)]
async fn stale_of_cached() {}

#[cached(time_to_live = 60)]
async fn ttl_of_moka() {}

#[cached(ttl = "1h", with_cached_flag = true)]
async fn flag_of_cached() {}

#[cached(ttl = "1h", cacheNames = "shop")]
async fn name_of_spring() {}

fn main() {}
