//! A bounded, conflating channel between two threads. It holds one message, and is never full: the sender takes an
//! unread message back and adds to it.
//!
//! It is double-buffered with atomic swaps, so sending is wait-free and allocates nothing. An MPMC channel would risk
//! priority inversion: it spins on a slot that a preempted thread has claimed, and here that thread may be niced.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::atomic::AtomicCell;

struct Buffer<T> {
    message: T,
    /// The slot of `spares` that this buffer returns to.
    spare_index: usize,
    /// The sequence number of the last send that was written to it.
    sequence: u64,
}

type Slot<T> = AtomicCell<Option<Box<Buffer<T>>>>;

const _: () = assert!(Slot::<()>::is_lock_free());

struct Slots<T> {
    unread: Slot<T>,
    spares: [Slot<T>; 2],
    /// The sequence number of the last completed send.
    sent: AtomicU64,
}

pub(super) struct Sender<T>(Arc<Slots<T>>);

pub(super) struct Receiver<T> {
    slots: Arc<Slots<T>>,
    /// The sequence number of the last send that has been read.
    received: u64,
}

pub(super) fn channel<T: Default>() -> (Sender<T>, Receiver<T>) {
    let spare = |spare_index| Slot::new(Some(Box::new(Buffer { message: T::default(), spare_index, sequence: 0 })));
    let slots = Arc::new(Slots { unread: Slot::new(None), spares: [0, 1].map(spare), sent: AtomicU64::new(0) });
    (Sender(slots.clone()), Receiver { slots, received: 0 })
}

impl<T> Sender<T> {
    /// Calls `write` on the unread message if there is one, or else on a spare buffer, which is as the receiver left it.
    pub fn send<R>(&mut self, write: impl FnOnce(&mut T) -> R) -> R {
        let Slots { unread, spares, sent } = &*self.0;
        let buffer = unread.take().or_else(|| spares.iter().find_map(Slot::take));
        let mut buffer = buffer.expect("the receiver holds at most one of the two buffers");
        let result = write(&mut buffer.message);
        let sequence = sent.load(Ordering::Relaxed) + 1;
        buffer.sequence = sequence;
        unread.store(Some(buffer));
        sent.store(sequence, Ordering::Release);
        result
    }
}

impl<T> Receiver<T> {
    /// Reads the message if there is one. This is wait-free: a message that the sender is adding to is left for the next call.
    pub fn try_receive(&mut self, read: impl FnOnce(&mut T)) {
        let Some(mut buffer) = self.slots.unread.take() else { return };
        read(&mut buffer.message);
        self.received = buffer.sequence;
        self.slots.spares[buffer.spare_index].store(Some(buffer));
    }

    /// Reads all that was sent before this call. It waits only for a send that is under way.
    pub fn receive(&mut self, mut read: impl FnMut(&mut T)) {
        let last_sent = self.slots.sent.load(Ordering::Acquire);
        loop {
            // A sender that has panicked never puts the message back.
            let is_disconnected = Arc::strong_count(&self.slots) == 1;
            self.try_receive(&mut read);
            if self.received >= last_sent || is_disconnected {
                return;
            }
            std::thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_goes_through_while_the_receiver_reads_and_unread_ones_are_conflated() {
        let (mut sender, mut receiver) = channel::<Vec<u32>>();
        sender.send(|numbers| numbers.push(0));
        receiver.try_receive(|numbers| {
            (1..4).for_each(|number| sender.send(|numbers| numbers.push(number)));
            assert_eq!(std::mem::take(numbers), [0]);
        });
        let mut read = Vec::new();
        receiver.receive(|numbers| read.push(std::mem::take(numbers)));
        receiver.receive(|numbers| read.push(std::mem::take(numbers)));
        assert_eq!(read, [[1, 2, 3]]);
    }

    #[test]
    fn a_receiver_that_races_the_sender_gets_all_that_was_sent_before_and_in_order() {
        const COUNT: u64 = 200_000;
        let (mut sender, mut receiver) = channel::<Vec<u64>>();
        let done = AtomicU64::new(0);
        let mut read = Vec::new();
        std::thread::scope(|scope| {
            let sending = scope.spawn(|| {
                for number in 0..COUNT {
                    sender.send(|numbers| numbers.push(number));
                    done.store(number + 1, Ordering::Release);
                }
            });
            while !sending.is_finished() {
                let sent_so_far = done.load(Ordering::Acquire);
                receiver.receive(|numbers| read.append(numbers));
                assert!(read.len() as u64 >= sent_so_far);
            }
        });
        receiver.receive(|numbers| read.append(numbers));
        assert!(read.into_iter().eq(0..COUNT));
    }
}
