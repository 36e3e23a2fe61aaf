//! Hands one call's requests to an engine.

use sconce::{Engine, Request, Ticket};

use crate::error::{ApiError, Result};

/// All of them, with one seed, or none.
pub fn submit(engine: &mut Engine, requests: Vec<Request>) -> Result<Vec<Ticket>> {
    let mut tickets: Vec<Ticket> = vec![];
    for (choice, mut request) in (0..).zip(requests) {
        // All else has been checked, so what the engine refuses is the grammar that one of these became.
        let suspect = if request.constraint.is_some() { "constraint" } else { "tools" };
        request.seed = tickets.first().map(|ticket| ticket.seed).or(request.seed);
        request.choice = choice;
        match engine.submit(request) {
            Ok(ticket) => tickets.push(ticket),
            Err(error) => {
                tickets.iter().for_each(|ticket| engine.cancel(ticket.id));
                let mut error = ApiError::from(error);
                if error.status.is_client_error() {
                    error.field.get_or_insert_with(|| suspect.into());
                }
                return Err(error);
            }
        }
    }
    Ok(tickets)
}
