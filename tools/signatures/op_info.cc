// Reports what Paddle 3 knows of its ops and has no Python binding for. Built and called by dump_pir.py.
#include <dlfcn.h>

#include <map>
#include <sstream>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "paddle/fluid/pir/dialect/operator/utils/op_yaml_info_util.h"

using namespace paddle::dialect;
using OpInfo = std::tuple<std::vector<OpInputInfo>, std::vector<OpAttributeInfo>, std::vector<OpOutputInfo>,
                          OpRunTimeInfo, std::string>;
template <class T>
using ByName = std::unordered_map<std::string, T>;

// The members of paddle::translator::OpNameNormalizer, which keeps them private.
struct LegacyNames {
  ByName<std::string> ops;
  ByName<ByName<std::string>> arguments;
  ByName<ByName<std::vector<std::string>>> tensor_slots;
  ByName<std::unordered_set<std::string>> mutable_attributes;
};

static std::string text;

extern "C" const char* describe_op(OpInfo (*get_info)()) {
  std::ostringstream out;
  auto [inputs, attrs, outputs, runtime, name] = get_info();
  for (auto& i : inputs)
    out << "input\t" << i.name << '\t' << i.type_name << '\t' << i.optional << '\t' << i.is_mutable_attribute << '\n';
  for (auto& a : attrs) out << "attr\t" << a.name << '\t' << a.type_name << '\t' << a.data_type << '\n';
  for (auto& o : outputs)
    out << "output\t" << o.name << '\t' << o.type_name << '\t' << o.optional << '\t' << o.intermediate << '\n';
  for (auto& [result, operand] : runtime.inplace) out << "inplace\t" << result << '\t' << operand << '\n';
  return (text = out.str()).c_str();
}

extern "C" const char* describe_legacy_names(LegacyNames& (*instance)()) {
  std::ostringstream out;
  auto& names = instance();
  for (auto& [old, now] : names.ops) out << "op\t" << old << '\t' << now << '\n';
  for (auto& [old, arguments] : names.arguments)
    for (auto& [now, slot] : arguments) out << "argument\t" << old << '\t' << now << '\t' << slot << '\n';
  for (auto& [old, arguments] : names.tensor_slots)
    for (auto& [now, slots] : arguments)
      for (auto& slot : slots) out << "tensor\t" << old << '\t' << now << '\t' << slot << '\n';
  return (text = out.str()).c_str();
}
