use tower::Service;

/// Implemented for every `Service<Req>`. It exists only to give a clearer compiler error.
#[diagnostic::on_unimplemented(
    message = "the service below this layer does not take a `{Req}`",
    label = "not a `Service<{Req}>`",
    note = "to give a `ModelRequest` to an HTTP client, add `.layer(TransportLayer::new())` last"
)]
pub trait IsService<Req>:
    Service<Req, Response = <Self as IsService<Req>>::Ok, Error = <Self as IsService<Req>>::Err>
{
    type Ok;
    type Err;
}

#[diagnostic::do_not_recommend]
impl<S: Service<Req>, Req> IsService<Req> for S {
    type Ok = S::Response;
    type Err = S::Error;
}

/// The same for `Clone`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not `Clone`, and each attempt needs a copy of the request",
    note = "derive `Clone` for it, or put it in an `Arc`. For an `http::Request`, use `ModelRetryLayer::for_http`"
)]
pub trait IsClone {}

#[diagnostic::do_not_recommend]
impl<Req: Clone> IsClone for Req {}
