//! The models whose files are open, and the way from a request's `model` to one of them.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::SystemTime;

use axum::http::StatusCode;
use sconce::{Model, Pooling, Purpose};
use sconce_protocols::Served;
use sconce_protocols::error::{ApiError, Result};
use tokio::sync::{Semaphore, watch};

use crate::generation::{Status, Usage};
use crate::heap::TrimOnDrop;
use crate::intake::{off_thread, semaphore};
use crate::{Catalog, KeepAlive, Listing, ServerOptions};

/// An open model. It lives while it is loaded, or a request has it.
pub struct Hosted {
    pub id: u64,
    pub listing: Listing,
    pub keep_alive: KeepAlive,
    /// The server's only model, which is loaded at the start and again after a failure.
    pub is_required: bool,
    pub status: watch::Sender<Status>,
    /// While it is loaded.
    pub usage: Mutex<Option<Usage>>,
    /// One for each request that runs or waits.
    pub places: Arc<Semaphore>,
    served: Served,
    /// The last name that led to it, so that a client which does not spell it exactly makes no search of the disk.
    asked_as: Mutex<String>,
    _trim: TrimOnDrop,
}

pub enum Models {
    Only(Arc<Hosted>),
    Many(Box<Library>),
}

pub struct Library {
    catalog: Arc<dyn Catalog>,
    options: ServerOptions,
    open: Mutex<Vec<Weak<Hosted>>>,
    /// So that requests which arrive together open their model once.
    opening: tokio::sync::Mutex<()>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Hosted {
    fn new(
        model: Model,
        listing: Listing,
        options: ServerOptions,
        is_required: bool,
    ) -> io::Result<Arc<Self>> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        options.check_model(&model)?;
        let places = semaphore(options.engine.sequences.saturating_add(options.max_queue));
        let mut served = Served::new(model, listing.name.clone(), options.engine);
        served.engine.share_time = true;
        if options.pooling == Some(Pooling::None) && served.model.purpose() == Purpose::Embedding {
            served.engine.scored_tokens = usize::MAX;
        }
        served.file = options.file_name.unwrap_or(served.file);
        served.defaults = options.defaults;
        served.template_variables = options.template_variables;
        served.system = options.system;
        served.pooling = options.pooling;
        served.image_source = options.image_source;
        served.is_verbose = options.verbose;
        Ok(Arc::new(Self {
            id: OPENED.fetch_add(1, Ordering::Relaxed),
            listing,
            keep_alive: options.keep_alive,
            is_required,
            status: watch::Sender::new(if is_required { Status::Loading } else { Status::Unloaded }),
            usage: Mutex::new(None),
            places,
            served,
            asked_as: Mutex::default(),
            _trim: TrimOnDrop,
        }))
    }

    /// As it was opened.
    pub fn settings(&self) -> &Served {
        &self.served
    }

    /// With the context that it has on its device, if it is loaded.
    pub fn served(&self) -> Served {
        let mut served = self.served.clone();
        if let Status::Ready { device, context } = &*self.status.borrow() {
            served.device = Some(device.clone());
            served.engine.context = Some(*context);
        }
        served
    }

    pub fn usage(&self) -> Option<Usage> {
        lock(&self.usage).clone()
    }
}

impl Models {
    pub fn only(model: &Model, options: &ServerOptions) -> io::Result<Self> {
        let listing = Listing {
            name: options.alias.clone(),
            aliases: options.more_aliases.clone(),
            adapters: model.adapters().iter().map(|adapter| adapter.name.clone()).collect(),
            tags: options.tags.clone(),
            bytes: model.memory(&options.engine).map_or(0, |memory| memory.weights),
            modified: SystemTime::now(),
        };
        Hosted::new(model.clone(), listing, options.clone(), true).map(Self::Only)
    }

    pub fn many(catalog: impl Catalog, options: &ServerOptions) -> Self {
        Self::Many(Box::new(Library {
            catalog: Arc::new(catalog),
            options: options.clone(),
            open: Mutex::default(),
            opening: tokio::sync::Mutex::default(),
        }))
    }

    pub fn required(&self) -> Option<&Arc<Hosted>> {
        let Self::Only(hosted) = self else { return None };
        Some(hosted)
    }

    pub fn catalog(&self) -> Option<Arc<dyn Catalog>> {
        let Self::Many(library) = self else { return None };
        Some(library.catalog.clone())
    }

    pub async fn list(&self) -> Result<Vec<Listing>> {
        match self {
            Self::Only(hosted) => Ok(vec![hosted.listing.clone()]),
            Self::Many(library) => library.list().await,
        }
    }

    pub fn open(&self) -> Vec<Arc<Hosted>> {
        match self {
            Self::Only(hosted) => vec![hosted.clone()],
            Self::Many(library) => library.open(),
        }
    }

    /// Opens it if need be, and loads nothing.
    pub async fn get(&self, name: Option<&str>) -> Result<Arc<Hosted>> {
        match self {
            Self::Only(hosted) => Ok(hosted.clone()),
            Self::Many(library) => library.get(name.filter(|name| !name.is_empty())).await,
        }
    }

    /// Later requests open their models afresh if their files have changed.
    pub async fn forget_outdated(&self) -> Result<Vec<Arc<Hosted>>> {
        let Self::Many(library) = self else { return Ok(vec![]) };
        let listings = library.list().await?;
        let is_current = |hosted: &Arc<Hosted>| {
            let Listing { name, bytes, modified, .. } = &hosted.listing;
            listings.iter().any(|now| now.name == *name && now.bytes == *bytes && now.modified == *modified)
        };
        let mut open = lock(&library.open);
        let (current, outdated): (Vec<_>, _) = open.iter().filter_map(Weak::upgrade).partition(is_current);
        *open = current.iter().map(Arc::downgrade).collect();
        Ok(outdated)
    }
}

impl Library {
    async fn list(&self) -> Result<Vec<Listing>> {
        let catalog = self.catalog.clone();
        off_thread(move || Ok(catalog.list())).await
    }

    fn open(&self) -> Vec<Arc<Hosted>> {
        let mut open = lock(&self.open);
        open.retain(|hosted| hosted.strong_count() > 0);
        open.iter().filter_map(Weak::upgrade).collect()
    }

    fn find_open(&self, name: &str) -> Option<Arc<Hosted>> {
        self.open().into_iter().find(|hosted| hosted.listing.name == name)
    }

    async fn get(&self, name: Option<&str>) -> Result<Arc<Hosted>> {
        let name = name.or(self.options.default_model.as_deref());
        let is_meant = |hosted: &Arc<Hosted>| {
            name.is_some_and(|name| hosted.listing.name == name || *lock(&hosted.asked_as) == name)
        };
        if let Some(hosted) = self.open().into_iter().find(is_meant) {
            return Ok(hosted);
        }
        let hosted = self.search(name).await?;
        *lock(&hosted.asked_as) = name.unwrap_or_default().into();
        Ok(hosted)
    }

    async fn search(&self, name: Option<&str>) -> Result<Arc<Hosted>> {
        let mut listings = self.list().await?;
        let index = match name {
            Some(name) => Listing::find(&listings, name).ok_or_else(|| not_found(&listings, name))?,
            None if listings.len() == 1 => 0,
            None => {
                let message =
                    format!("this server has {} models. Name one of those in /v1/models", listings.len());
                return Err(ApiError::invalid("model", message));
            }
        };
        let listing = listings.swap_remove(index);
        if let Some(hosted) = self.find_open(&listing.name) {
            return Ok(hosted);
        }
        let _turn = self.opening.lock().await;
        if let Some(hosted) = self.find_open(&listing.name) {
            return Ok(hosted);
        }
        let catalog = self.catalog.clone();
        let mut options = self.options.clone();
        let open = move || {
            let name = listing.name.clone();
            let model = catalog.open(&name, &mut options);
            model
                .and_then(|model| Hosted::new(model, listing, options, false))
                .map_err(|cause| cannot_load(&name, cause))
        };
        let hosted = off_thread(open).await?;
        lock(&self.open).push(Arc::downgrade(&hosted));
        Ok(hosted)
    }
}

pub fn not_found(listings: &[Listing], name: &str) -> ApiError {
    let remedy = match &Listing::nearest(listings, name)[..] {
        [] => "This server has none. Download one with `sconce pull owner/name`".to_owned(),
        names => format!("The nearest names are `{}`", names.join("`, `")),
    };
    ApiError::new(
        StatusCode::NOT_FOUND,
        "model_not_found",
        format!("the model `{name}` was not found. {remedy}"),
    )
}

pub fn cannot_load(name: &str, cause: impl std::fmt::Display) -> ApiError {
    tracing::warn!("{name} cannot be loaded: {cause}");
    ApiError::new(
        StatusCode::INTERNAL_SERVER_ERROR,
        "model_load_failed",
        format!("`{name}` cannot be loaded: {cause}"),
    )
}
