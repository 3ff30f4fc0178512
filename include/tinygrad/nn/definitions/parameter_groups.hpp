// An update rule that gives groups of parameters rules and rates of their own.
#pragma once

#include <utility>
#include <vector>

#include "tinygrad/nn/definitions/optimizer_step.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::optim {

TINYGRAD_API Setup grouped(const std::vector<AnyTensor>& parameters, double lr, const UpdateRule& rule,
                           const Vector<GroupSetup>& groups) {
  Setup setup{{}, lr, rule};
  HashMap<const Cell*, int> positions;
  Vector<int> group_at;  // by position; 0 for the optimizer's own options
  const auto add = [&](const AnyTensor& parameter, int group) {
    const auto [position, is_new] = positions.insert(cell_of(parameter).get());
    if (is_new) {
      position = group_at.size();
      group_at.push_back(group);
      setup.parameters.push_back(parameter);
    }
    if (group_at[position] != 0 && group_at[position] != group)
      fail(rule.name, "parameter ", position, " is in groups ", group_at[position] - 1, " and ", group - 1);
    group_at[position] = group;
  };
  for (const AnyTensor& parameter : parameters) add(parameter, 0);

  // A group's rate is a multiple of the optimizer's, so schedules and checkpoints need to know only that one.
  Vector<double> shares{1};
  Vector<UpdateRule> rules{rule};
  for (const GroupSetup& group : groups) {
    require_within(rule.name, "a group's lr", group.lr);
    if (lr == 0 && group.lr != 0) fail(rule.name, "a group's rate follows the optimizer's, so that must be above 0");
    for (const AnyTensor& parameter : *group.parameters) add(parameter, rules.size());
    shares.push_back(group.lr == lr ? 1 : group.lr / lr);
    rules.push_back(group.rule);
    if (group.rule.moments.size() > setup.rule.moments.size()) setup.rule.moments = group.rule.moments;
  }

  setup.rule.apply = [=](OptimizerStep& step) {
    for (int group = 0; group < rules.size(); ++group) {
      OptimizerStep part{step.lr * ops::number(shares[group]), step.counts, step.parameters};
      part.parameters.erase_if([&](const OptimizerStep::Parameter& each) { return group_at[each.position] != group; });
      rules[group].apply(part);
      int next = 0;
      for (OptimizerStep::Parameter& each : step.parameters) {
        if (group_at[each.position] == group) each = std::move(part.parameters[next++]);
      }
    }
  };
  return setup;
}

}  // namespace tinygrad::detail::optim
TINYGRAD_END_COLD
