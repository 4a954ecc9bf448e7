//! The dashboard and the metrics, over HTTP. It only reads, and it outlasts any one term, so that a
//! standby can say that it is one.

mod acceptance;
mod dashboard;
mod exports;
mod guard;
mod listener;
mod pages;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use gpufarm_report::web::{self, Page};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::{Code, Status};

pub use self::dashboard::Dashboard;
use crate::access::AccessControl;
use crate::now;

/// The site of the present term, unless the coordinator stands by.
pub type Dashboards = watch::Receiver<Option<Arc<Dashboard>>>;

#[derive(Clone)]
struct Web {
    sites: Dashboards,
    access: AccessControl,
    has_tls: bool,
}

impl Web {
    /// A leader that may have been replaced counts as a standby.
    fn dashboard(&self) -> Option<Arc<Dashboard>> {
        self.sites.borrow().clone().filter(|dashboard| dashboard.reader.is_current())
    }
}

/// Never ends. Dropping it closes every connection.
pub async fn serve(
    socket: TcpListener,
    capacity: usize,
    sites: Dashboards,
    access: AccessControl,
) -> Infallible {
    let tls = access.web_tls();
    let web = Web { sites, access, has_tls: tls.is_some() };
    let readiness = async |State(web): State<Web>| match web.dashboard() {
        Some(_) => (StatusCode::OK, "leading\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "standing by\n"),
    };
    let routes = Router::new()
        .route("/", get(pages::fleet))
        .route("/nodes/{name}", get(pages::node))
        .route("/fabric", get(pages::fabric))
        .route("/runs", get(pages::runs))
        .route("/runs/{id}", get(pages::run))
        .route("/runs/{id}/{file}", get(exports::export))
        .route("/results/{id}", get(pages::result))
        .route("/performance", get(pages::performance))
        .route("/acceptance", get(acceptance::page))
        .route("/acceptance/{file}", get(acceptance::file))
        .route("/metrics", get(pages::metrics))
        .fallback(async || Refusal::not_found("There is no such page."))
        .layer(from_fn_with_state(web.clone(), guard::admit))
        // These tell nothing of the farm, so they take no credential.
        .route("/assets/{name}", get(asset))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .layer(from_fn_with_state(tls.is_some(), guard::shield))
        .with_state(web);
    listener::serve(socket, capacity, tls, routes).await
}

async fn asset(Path(name): Path<String>) -> Response {
    match web::asset(&name) {
        Some((kind, text)) => ([(header::CONTENT_TYPE, kind)], text).into_response(),
        None => Refusal::not_found("There is no such file.").into_response(),
    }
}

/// A page that says why there is no other.
#[derive(Debug)]
struct Refusal {
    status: StatusCode,
    title: &'static str,
    message: String,
}

impl Refusal {
    fn new(status: StatusCode, title: &'static str, message: impl ToString) -> Self {
        Self { status, title, message: message.to_string() }
    }

    fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, "Not found", message)
    }

    fn unavailable(title: &'static str, message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, title, message)
    }
}

impl From<gpufarm_model::Invalid> for Refusal {
    fn from(invalid: gpufarm_model::Invalid) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "That address will not do", invalid)
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::NotFound => Self::not_found(status.message()),
            Code::InvalidArgument => {
                Self::new(StatusCode::BAD_REQUEST, "That address will not do", status.message())
            }
            Code::Unavailable => Self::unavailable("The store is out of reach", status.message()),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "The store failed", status.message()),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Html(Page::notice(self.title, &self.message).render(now()))).into_response()
    }
}
