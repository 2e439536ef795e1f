//! Which requests may go to another key, model or origin.

use crate::{
    model::{
        ModelRequest,
        request::{address::Address, secrets},
    },
    wire::{model_in_url, request::Purpose, stored},
};

/// Whether `request` is known to mean the same at some other target.
pub(super) fn may_move(request: &ModelRequest, forwarded: bool) -> bool {
    match request.profile().purpose {
        Purpose::Generate | Purpose::Compute => true,
        Purpose::Manage => false,
        Purpose::Unknown => !forwarded,
    }
}

/// Whether the files and stored answers that `request` names are also available where it is
/// `aimed`.
pub(super) fn keeps_what_it_names(request: &ModelRequest, aimed: &ModelRequest) -> bool {
    only_the_model_differs(&request.address(), aimed) || !stored::is_named_in(request.body())
}

pub(super) fn only_the_model_differs(address: &Address, request: &ModelRequest) -> bool {
    // A path can name a project or a tenant.
    secrets::origin(&address.uri) == secrets::origin(request.uri())
        && model_in_url::without_model(&address.uri) == model_in_url::without_model(request.uri())
        && address.account() == request.account()
}
