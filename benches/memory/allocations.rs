use crate::{
    ALLOCATOR,
    common::{row, work},
};

/// The allocations of one unit. The difference of two runs leaves out the start-up.
async fn each(name: &str) -> f64 {
    let mut counts = Vec::new();
    for n in [100, 10_000, 20_000] {
        let before = ALLOCATOR.stats();
        work::run(name, n).await;
        let change = ALLOCATOR.stats() - before;
        counts.push((change.allocations + change.reallocations) as f64);
    }
    (counts[2] - counts[1]) / 10_000.0
}

pub async fn report() {
    let mut rows = vec![
        ("call that succeeds".to_owned(), "call ours".to_owned(), "call backon".to_owned()),
        (
            "StallTimeout, chunk ready".to_owned(),
            "stall ours ready".to_owned(),
            "stall peer ready".to_owned(),
        ),
    ];
    rows.extend(work::SAMPLES.map(|(dialect, ..)| {
        (
            format!("250-byte {dialect:?} event as bytes"),
            format!("event bytes {dialect:?}"),
            format!("event structs {dialect:?}"),
        )
    }));
    for (work, ours, peer) in rows {
        let (ours, peer) = (each(&ours).await, each(&peer).await);
        row(&format!("{work}, allocations"), ours, Some(peer), Some(("0", ours == 0.0)));
    }

    let ours = each("model plain").await;
    row("healthy model call, allocations", ours, None, Some(("20 or fewer", ours <= 20.0)));
    let ours = each("model new").await - each("model unsent").await;
    row("the same with a new request", ours, None, None);

    let request = tower_retry_hook::ModelRequest::post("http://host/v1/responses", &"body")
        .unwrap()
        .with_extension(1);
    let before = ALLOCATOR.stats();
    std::hint::black_box(request.clone());
    let ours = (ALLOCATOR.stats() - before).allocations as f64;
    row("ModelRequest::clone, allocations", ours, None, Some(("0", ours == 0.0)));
}
