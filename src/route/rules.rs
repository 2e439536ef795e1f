//! Which requests may go to another key, model or origin.

use crate::{
    model::{ModelRequest, request::secrets},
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

/// Whether all that `request` names is still there once it is `aimed` elsewhere.
pub(super) fn keeps_what_it_names(request: &ModelRequest, aimed: &ModelRequest) -> bool {
    // A path can name a project or a tenant.
    let only_the_model_differs = secrets::origin(request.uri()) == secrets::origin(aimed.uri())
        && model_in_url::without_model(request.uri()) == model_in_url::without_model(aimed.uri())
        && request.account() == aimed.account();
    only_the_model_differs || !stored::is_named_in(request.body())
}
