// Reports one epoch: a bar that redraws itself on a terminal, and four plain lines anywhere else.
#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <string>

namespace examples {

class Progress {
 public:
  Progress(int epoch, int epochs, std::size_t total_images, std::FILE* output = stdout)
      : title_("epoch " + std::to_string(epoch) + "/" + std::to_string(epochs)),
        total_(std::max<std::size_t>(total_images, 1)),
        output_(output),
        on_terminal_(::isatty(::fileno(output)) == 1) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// Ends an unfinished bar, so that an error message starts on a line of its own.
  ~Progress() {
    if (on_terminal_ && done_ > 0 && done_ < total_) std::fputc('\n', output_);
  }

  /// Counts a step over `images` images with a mean loss of `loss`. The loss shown is the epoch's mean so far.
  void update(int images, double loss) {
    const std::size_t quarters_before = scaled(4);
    done_ += static_cast<std::size_t>(images);
    loss_sum_ += loss * images;
    if (on_terminal_) {
      redraw();
    } else if (scaled(4) > quarters_before) {
      std::fprintf(output_, "%s %s\n", title_.c_str(), figures().c_str());
    }
    std::fflush(output_);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds redraw_interval{100};
  static constexpr std::size_t bar_width = 24;

  /// The part that is done, on a scale from 0 to `full`.
  [[nodiscard]] std::size_t scaled(std::size_t full) const { return std::min(done_, total_) * full / total_; }

  [[nodiscard]] std::string figures() const {
    const auto images = static_cast<double>(done_);
    const std::chrono::duration<double> elapsed = Clock::now() - start_;
    char text[96];
    std::snprintf(text, sizeof text, "%3zu%%  loss %.4g  %.0f images/s", scaled(100), loss_sum_ / images,
                  images / elapsed.count());
    return text;
  }

  void redraw() {
    const bool finished = done_ >= total_;
    if (!finished && Clock::now() < next_redraw_) return;
    next_redraw_ = Clock::now() + redraw_interval;

    std::string bar(scaled(bar_width), '#');
    bar.resize(bar_width, '-');
    std::string line = title_ + " [" + bar + "] " + figures();
    // A line that wrapped could not be drawn over.
    winsize window{};
    if (::ioctl(::fileno(output_), TIOCGWINSZ, &window) == 0 && window.ws_col > 0 && line.size() >= window.ws_col) {
      line.resize(window.ws_col - 1U);
    }
    std::fprintf(output_, "\r%s\x1b[K%s", line.c_str(), finished ? "\n" : "");
  }

  std::string title_;
  std::size_t total_;
  std::FILE* output_;
  bool on_terminal_;
  std::size_t done_ = 0;
  double loss_sum_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_redraw_ = start_;
};

}  // namespace examples
