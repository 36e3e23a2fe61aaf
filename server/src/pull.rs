//! Ollama's `/api/pull`, the one route that downloads.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use sconce_protocols::Frame;
use sconce_protocols::error::{ApiError, Result};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::access_log::Record;
use crate::answer::Call;
use crate::ollama::About;
use crate::sending::{self, Event, Framing};
use crate::{App, Catalog, KeepAlive};

const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// A download goes on if its client leaves.
pub async fn pull(
    State(app): State<Arc<App>>,
    Extension(record): Extension<Arc<Record>>,
    body: Body,
) -> Result<Response> {
    let (name, about, claim) = About::receive(&app, body).await?;
    let refusal = |message| ApiError::new(StatusCode::FORBIDDEN, "pull_not_allowed", message);
    let catalog =
        app.models.catalog().ok_or_else(|| refusal("this server has one model. Start it without -m"))?;
    if !app.options.allow_pull {
        return Err(refusal(
            "this server downloads nothing for its clients. Use `sconce pull`, or add --allow-pull",
        ));
    }
    let (sender, progress) = watch::channel([0; 2]);
    let task = tokio::spawn(download(app, catalog, name, sender, record));
    let mut outcome = Box::pin(async { task.await.map_err(ApiError::internal)? });
    if about.stream == Some(false) {
        outcome.await?;
        return Ok(sending::json(json!({ "status": "success" }).into(), claim));
    }
    // A name that is no good should get its status.
    let early = timeout(REPORT_INTERVAL, &mut outcome).await.ok().transpose()?;
    let reports = stream::unfold(Some((outcome, progress, early)), async |state| {
        let (mut outcome, progress, early) = state?;
        let ended = if early.is_some() { Ok(Ok(())) } else { timeout(REPORT_INTERVAL, &mut outcome).await };
        let [completed, total] = *progress.borrow();
        Some(match ended {
            Ok(Ok(())) => (json!({ "status": "success" }), None),
            Ok(Err(error)) => (error.to_ollama(), None),
            Err(_) => {
                let report =
                    json!({ "status": "pulling", "digest": "model", "completed": completed, "total": total });
                (report, Some((outcome, progress, None)))
            }
        })
    });
    let lines = stream::iter([json!({ "status": "pulling manifest" })]).chain(reports);
    Ok(sending::events(lines.map(|line| Event::Frame(Frame::Data(line.into()))), Framing::Lines, claim))
}

async fn download(
    app: Arc<App>,
    catalog: Arc<dyn Catalog>,
    name: String,
    progress: watch::Sender<[u64; 2]>,
    record: Arc<Record>,
) -> Result<()> {
    let pull = move || {
        catalog.pull(&name, &|done, total| _ = progress.send_replace([done, total])).map_err(|cause| {
            match cause.kind() {
                ErrorKind::InvalidInput | ErrorKind::Unsupported => ApiError::invalid("model", cause),
                _ => ApiError::new(StatusCode::BAD_GATEWAY, "download_failed", cause),
            }
        })
    };
    app.intake.downloads.run(pull).await?;
    for hosted in app.models.forget_outdated().await? {
        let call = Call {
            app: app.clone(),
            hosted,
            keep_alive: Some(KeepAlive::NOT_AT_ALL),
            record: record.clone(),
        };
        call.submit(None).await?;
    }
    Ok(())
}
