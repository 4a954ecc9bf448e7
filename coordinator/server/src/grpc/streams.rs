//! Answers that are streams.

use gpufarm_wire::Wire;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

pub type Reply<T> = Result<Response<T>, Status>;
pub type Items<P> = ReceiverStream<Result<P, Status>>;

/// The sending end of a list. A client that reads slowly holds up its own list, and nothing else.
pub struct Sink<P>(mpsc::Sender<Result<P, Status>>);

impl<P> Sink<P> {
    pub async fn send(&self, items: impl IntoIterator<Item: Wire<P>>) -> Result<(), Status> {
        for item in items {
            self.0
                .send(Ok(item.to_wire()))
                .await
                .map_err(|_| Status::cancelled("the client has gone"))?;
        }
        Ok(())
    }
}

/// Answers with whatever `produce` sends, for as long as the client listens.
pub fn stream<P, F>(produce: impl FnOnce(Sink<P>) -> F) -> Reply<Items<P>>
where
    P: Send + 'static,
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(32);
    // On a task of its own, since a panic that only dropped the sender would pass for the list's end.
    let mut producing = tokio::spawn(produce(Sink(sender.clone())));
    tokio::spawn(async move {
        let broken = |_| Err(Status::internal("the coordinator failed in mid-answer: see its log"));
        tokio::select! {
            () = sender.closed() => producing.abort(),
            produced = &mut producing => if let Err(status) = produced.unwrap_or_else(broken) {
                sender.send(Err(status)).await.ok();
            },
        }
    });
    Ok(Response::new(ReceiverStream::new(receiver)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_list_that_a_panic_cuts_short_ends_in_an_error() {
        let answer = stream::<u32, _>(|_| async { panic!("in mid-list") });
        let last = answer.unwrap().into_inner().into_inner().recv().await;
        assert_eq!(last.unwrap().unwrap_err().code(), tonic::Code::Internal);
    }
}
