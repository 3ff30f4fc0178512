// Runs jobs one at a time and in order: on a thread of its own, or on the caller's if that has nothing else to do.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace tinygrad::detail {

class JobQueue {
 public:
  struct Job {
    std::function<void()> work;
    bool is_done = false;
    std::exception_ptr failure = {};
  };

  JobQueue() = default;
  JobQueue(const JobQueue&) = delete;
  JobQueue& operator=(const JobQueue&) = delete;

  ~JobQueue() {
    {
      const std::lock_guard lock(mutex_);
      is_stopping_ = true;
    }
    changed_.notify_all();
    if (worker_.joinable()) worker_.join();
  }

  /// After a failure, jobs are not run but fail likewise, until `await` has reported it.
  std::shared_ptr<Job> add(std::function<void()> work, bool in_background) {
    auto job = std::make_shared<Job>(Job{std::move(work)});
    std::unique_lock lock(mutex_);
    waiting_.push_back(job);
    if (!in_background) {
      work_until(*job, lock);
    } else if (worker_.joinable()) {
      changed_.notify_all();
    } else {
      worker_ = std::thread([this] { serve(); });
    }
    return job;
  }

  /// Returns the job's failure, if it had one.
  std::exception_ptr await(const Job& job) {
    std::unique_lock lock(mutex_);
    work_until(job, lock);
    if (!job.failure) return nullptr;
    while (!waiting_.empty()) run_next(lock);
    failure_ = nullptr;
    return job.failure;
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return is_stopping_ || (!is_busy_ && !waiting_.empty()); });
      if (is_stopping_) return;
      run_next(lock);
    }
  }

  void work_until(const Job& job, std::unique_lock<std::mutex>& lock) {
    while (true) {
      changed_.wait(lock, [&] { return job.is_done || !is_busy_; });
      if (job.is_done) return;
      run_next(lock);
    }
  }

  void run_next(std::unique_lock<std::mutex>& lock) {
    const std::shared_ptr<Job> job = waiting_.front();
    waiting_.pop_front();
    if (!failure_) {
      is_busy_ = true;
      lock.unlock();
      try {
        job->work();
      } catch (...) {
        job->failure = std::current_exception();
      }
      lock.lock();
      is_busy_ = false;
      failure_ = job->failure;
    }
    job->failure = failure_;
    job->is_done = true;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Job>> waiting_;
  std::exception_ptr failure_;
  bool is_busy_ = false;
  bool is_stopping_ = false;
  std::thread worker_;
};

}  // namespace tinygrad::detail
