use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::server::serve;
use crate::{
    alert::{
        alertmanager::{Api, ApiAlert, Ends},
        endpoint::{Address, Endpoint, Location},
    },
    outbound::FileSet,
    series::WallTime,
};

const LIFETIME: Duration = Duration::from_secs(900);

fn endpoint(url: String) -> Endpoint {
    Endpoint::new(Address::open(Location::Given { key: "url".into(), url }, FileSet::default()))
}

fn entry(name: usize) -> ApiAlert {
    serde_json::from_value(json!({ "labels": { "n": name.to_string() }, "annotations": {} }))
        .unwrap()
}

/// When the first alert that an agent posts ends, at a server whose clock shows `date`.
async fn end_of_an_alert(date: SystemTime, ends: Ends) -> WallTime {
    let (url, bodies) = serve(move |_| (200, date));
    Api(&endpoint(url)).post(&[entry(0)], ends).await.unwrap();
    serde_json::from_value(bodies.try_iter().last().unwrap()[0]["endsAt"].clone()).unwrap()
}

#[tokio::test]
async fn an_alert_lasts_by_alertmanagers_clock_when_the_hosts_is_off() {
    let (now, day) = (SystemTime::now(), Duration::from_secs(86_400));
    for date in [now + day, now - day, now] {
        let lasts = end_of_an_alert(date, Ends::After(LIFETIME)).await.since(date.into());
        assert!(lasts.abs_diff(LIFETIME) < Duration::from_secs(60), "{lasts:?}");
    }
}

#[tokio::test]
async fn an_end_has_passed_at_alertmanager_however_far_the_host_is_ahead() {
    for millis in [0, 20, 5_000, 29_000, 31_000, 70_000, 86_400_000] {
        let date = SystemTime::now() - Duration::from_millis(millis);
        assert!(end_of_an_alert(date, Ends::Now).await < date.into(), "{millis} ms");
    }
}

#[tokio::test]
async fn a_request_that_is_too_large_is_split_in_order() {
    let status = |body: &Value| if body.as_array().unwrap().len() > 30 { 413 } else { 200 };
    let (url, bodies) = serve(move |body| (status(body), SystemTime::now()));
    let entries: Vec<_> = (0..250).map(entry).collect();
    Api(&endpoint(url)).post(&entries, Ends::After(LIFETIME)).await.unwrap();
    let taken =
        bodies.try_iter().flat_map(|body| serde_json::from_value::<Vec<ApiAlert>>(body).unwrap());
    assert_eq!(taken.collect::<Vec<_>>(), entries);
}
