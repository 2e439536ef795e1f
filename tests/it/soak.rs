#[path = "../../benches/memory/soak.rs"]
mod load;

use tower_retry_hook::Delivery;

#[tokio::test]
async fn calls_under_random_faults_end_whole_or_in_an_error_and_leave_nothing_behind() {
    for delivery in [Delivery::FirstOutput, Delivery::Complete, Delivery::Restart, Delivery::Resume]
    {
        let tally = load::run(Some(delivery), 300, 150).await;
        assert_eq!(
            [tally.hung, tally.wrong, tally.panicked, tally.tasks_left],
            [0; 4],
            "{delivery:?} {tally:?}"
        );
        assert_eq!(tally.at_once + tally.recovered + tally.failed + tally.cancelled, 300);
        assert!(
            tally.recovered > 20 && (delivery == Delivery::FirstOutput || tally.failed < 10),
            "{delivery:?} {tally:?}"
        );
    }
}

#[tokio::test]
async fn with_fallbacks_empty_answers_and_every_delivery_each_clean_end_is_one_the_provider_finished()
 {
    let tally = load::run(None, 1000, 150).await;
    assert_eq!([tally.hung, tally.wrong, tally.panicked, tally.tasks_left], [0; 4], "{tally:?}");
    assert!(tally.recovered > 100 && tally.failed > 20, "{tally:?}");
}
