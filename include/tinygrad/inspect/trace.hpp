// A profile in the Trace Event format, which Perfetto and chrome://tracing open.
#pragma once

#include <unistd.h>

#include <cmath>
#include <string>

#include "tinygrad/inspect/timings.hpp"
#include "tinygrad/io/json.hpp"
#include "tinygrad/io/messages.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

inline double microseconds(double seconds) { return std::floor(seconds * 1e9) / 1e3; }

/// Each thread has a track for each device that it uses.
inline std::string trace_text(const Timings& timings) {
  const auto [rows, events, dropped] = timings.record();
  const std::string process = text_of(R"({"pid":)", ::getpid());
  std::string text = text_of(R"({"displayTimeUnit":"ms","traceEvents":[)", '\n', process,
                             R"(,"ph":"M","name":"process_name","args":{"name":"tinygrad.hpp)",
                             dropped > 0 ? text_of(", without its last ", dropped, " events") : "", R"("}})");
  HashMap<std::string, int> tracks;  // by name
  for (const Timings::Event& event : events) {
    const std::string title = text_of(event.device->name(), ", thread ", event.thread);
    const auto [track, is_new] = tracks.insert(title);
    if (is_new) track = tracks.size();
    const std::string head = text_of(",\n", process, R"(,"tid":)", track);
    if (is_new) {
      const std::string name = io::json::string_literal(io::printable(title));
      text += text_of(head, R"(,"ph":"M","name":"thread_name","args":{"name":)", name, "}}");
    }
    text += text_of(head, R"(,"ph":"X","ts":)", microseconds(event.start), R"(,"dur":)", microseconds(event.seconds));
    if (event.row == Timings::Event::compiling) {
      text += R"(,"cat":"compiler","name":"schedule and compile"})";
    } else {
      const Timings::Row& row = rows[event.row];
      text += text_of(R"(,"cat":"kernel","name":)", io::json::string_literal(row.name), R"(,"args":{"from":)",
                      io::json::string_literal(row.origins[event.origin]), R"(,"flops":)", row.kernel->flops,
                      R"(,"bytes":)", row.kernel->bytes, "}}");
    }
  }
  return text + "\n]}\n";
}

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
