// A stream: a thread that does its work in order.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <set>
#include <thread>

struct ihipStream_t {
    const int device;

    explicit ihipStream_t(int device) : device(device) {
        std::lock_guard locked(all_lock);
        all.insert(this);
    }

    ~ihipStream_t() {
        {
            std::lock_guard locked(all_lock);
            all.erase(this);
        }
        push(nullptr);
        thread.join();
    }

    // Empty work ends the thread.
    void push(std::function<void()> work) {
        std::lock_guard locked(lock);
        queue.push_back(std::move(work));
        changed.notify_all();
    }

    void finish() {
        std::unique_lock locked(lock);
        changed.wait(locked, [&] { return queue.empty(); });
    }

    // HIP does this before it frees memory.
    static void finish_all(int device) {
        std::lock_guard locked(all_lock);
        for (ihipStream_t *stream : all) {
            if (stream->device == device) stream->finish();
        }
    }

private:
    void serve() {
        std::unique_lock locked(lock);
        for (;;) {
            changed.wait(locked, [&] { return !queue.empty(); });
            std::function<void()> work = std::move(queue.front());
            if (!work) return;
            locked.unlock();
            work();
            locked.lock();
            queue.pop_front();
            changed.notify_all();
        }
    }

    static inline std::mutex all_lock;
    static inline std::set<ihipStream_t *> all;

    std::mutex lock;
    std::condition_variable changed;
    std::deque<std::function<void()>> queue;
    std::thread thread{&ihipStream_t::serve, this};
};
