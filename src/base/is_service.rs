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
