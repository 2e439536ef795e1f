/// The builder methods of every layer that owns a chain, which it lends through `chain_mut`.
///
/// Closures are taken here, and not by free functions, because only here are their argument
/// types inferred.
macro_rules! chain_methods {
    ($Req:ty, $Res:ty, $E:ty) => {
        /// Adds a policy. Those added earlier outrank it.
        pub fn policy(
            mut self,
            policy: impl $crate::RetryPolicy<$Req, $Res, $E> + 'static,
        ) -> Self {
            self.chain_mut().add(policy);
            self
        }

        /// Adds a policy that retries whenever `predicate` holds, for an error or a success.
        ///
        /// It has no limit unless [`times`](Self::times) follows, or a model layer has `max_retries`.
        pub fn retry_if<F>(mut self, predicate: F) -> Self
        where
            F: Fn(&$crate::Attempt<'_, $Req, $Res, $E>) -> bool + Send + Sync + 'static,
        {
            self.chain_mut().add_unlimited($crate::hook::RetryIf(predicate));
            self
        }

        /// Adds a policy that returns a [`Verdict`](crate::Verdict), and so can give a reason,
        /// wait, edit the request or veto.
        pub fn decide<F>(mut self, decide: F) -> Self
        where
            F: Fn(&$crate::Attempt<'_, $Req, $Res, $E>) -> $crate::Verdict<$Req>,
            F: Send + Sync + 'static,
        {
            self.chain_mut().add_unlimited($crate::hook::Closure("decide", decide));
            self
        }

        /// Adds a policy that needs to await something for its verdict.
        ///
        /// The future cannot borrow the attempt: copy what it needs first, as in
        /// `|a| { let n = a.number(); async move { .. } }`.
        pub fn decide_async<F, Fut>(mut self, decide: F) -> Self
        where
            F: Fn(&$crate::Attempt<'_, $Req, $Res, $E>) -> Fut + Send + Sync + 'static,
            Fut: Future<Output = $crate::Verdict<$Req>> + Send + 'static,
        {
            let later = move |a: &$crate::Attempt<'_, $Req, $Res, $E>| {
                $crate::Decision::Later(Box::pin(decide(a)))
            };
            self.chain_mut().add_unlimited($crate::hook::Closure("decide_async", later));
            self
        }

        /// Applies [`PolicyExt::times`](crate::PolicyExt::times) to the policy just added.
        ///
        /// `max_attempts` limits the whole call.
        ///
        /// # Panics
        ///
        /// If there is no policy before it. So do `with_backoff` and `named`.
        #[track_caller]
        pub fn times(mut self, retries: u32) -> Self {
            self.chain_mut().tune_last(|last| $crate::PolicyExt::times(last, retries));
            self
        }

        /// Applies [`PolicyExt::with_backoff`](crate::PolicyExt::with_backoff) to the policy just
        /// added.
        #[track_caller]
        pub fn with_backoff(mut self, backoff: $crate::Backoff) -> Self {
            self.chain_mut().tune_last(|last| $crate::PolicyExt::with_backoff(last, backoff));
            self
        }

        /// Applies [`PolicyExt::named`](crate::PolicyExt::named) to the policy just added.
        #[track_caller]
        pub fn named(mut self, name: &'static str) -> Self {
            self.chain_mut().tune_last(|last| $crate::PolicyExt::named(last, name));
            self
        }

        /// Pays for retries from a budget that calls share, so that an outage cannot multiply
        /// load. Each call deposits once, and each retry withdraws once.
        ///
        /// [`TpsBudget`](tower::retry::budget::TpsBudget) is tower's implementation.
        pub fn budget<T>(mut self, budget: std::sync::Arc<T>) -> Self
        where
            T: tower::retry::budget::Budget + Send + Sync + 'static,
        {
            self.chain_mut().limits.budget = Some(budget);
            self
        }

        /// Tells `observer` of each step of each call. It runs inside the call's `poll`, so it
        /// must not block.
        pub fn observe<F>(mut self, observer: F) -> Self
        where
            F: Fn(&$crate::CallEvent<'_>) + Send + Sync + 'static,
        {
            self.chain_mut().add_observer(observer, false);
            self
        }

        /// As [`observe`](Self::observe), and also when a call begins or is dropped, so that a
        /// count of calls in flight cannot leak.
        pub fn observe_all<F>(mut self, observer: F) -> Self
        where
            F: Fn(&$crate::CallEvent<'_>) + Send + Sync + 'static,
        {
            self.chain_mut().add_observer(observer, true);
            self
        }
    };
}

pub(crate) use chain_methods;
