#include "Plan.h"
#include "Parallel.h"
#include "StaticPlan.h"
#include "cg/Runtime/PlanFile.h"

#include <algorithm>
#include <fcntl.h>
#include <filesystem>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <utility>
#include <zlib.h>

namespace cg::runtime {

/// The checksum of all that follows the header. Weights stay out of the process's memory until they
/// are used.
static uint32_t computeChecksum(std::span<std::byte> mapping) {
  constexpr size_t pieceSize = 16 << 20;
  std::vector<std::pair<uLong, size_t>> pieces((mapping.size() + pieceSize - 1) / pieceSize);
  std::vector<std::function<void()>> jobs;
  for (size_t start = 0; start < mapping.size(); start += pieceSize)
    jobs.emplace_back([&, start] {
      std::span pages = mapping.subspan(start, std::min(pieceSize, mapping.size() - start));
      std::span piece = pages.subspan(start == 0 ? sizeof(plan::FileHeader) : 0);
      pieces[start / pieceSize] = {
          crc32_z(0, reinterpret_cast<const uint8_t *>(piece.data()), piece.size()), piece.size()};
      madvise(pages.data(), pages.size(), MADV_DONTNEED);
    });
  runInParallel(jobs);
  uLong checksum = 0;
  for (auto [value, size] : pieces)
    checksum = crc32_combine(checksum, value, static_cast<z_off_t>(size));
  return checksum;
}

namespace {

struct File {
  ~File() {
    if (descriptor >= 0)
      close(descriptor);
  }
  int descriptor;
};

} // namespace

/// Null if `copy` cannot take the bytes, and then `errno` says why.
static void *mapCopy(const File &source, const File &copy, size_t size) {
  if (copy.descriptor < 0)
    return nullptr;
  // A source that has shrunk gives no bytes, and sets no error.
  errno = ENODATA;
  for (off_t done = 0; std::cmp_less(done, size);)
    if (sendfile(copy.descriptor, source.descriptor, &done, size - done) <= 0)
      return nullptr;
  void *memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, copy.descriptor, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

/// A mapping of the file itself would follow later writes to it, so this maps a nameless copy. One
/// on disk needs no memory while it is unused.
static void *mapPrivately(const std::string &path, size_t size) {
  constexpr size_t largestInMemory = 16 << 20;
  File source{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  void *memory = nullptr;
  if (source.descriptor >= 0 && size > largestInMemory) {
    std::error_code ignored;
    std::filesystem::path folder = std::filesystem::temp_directory_path(ignored);
    memory = mapCopy(source, {open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)}, size);
  }
  if (source.descriptor >= 0 && !memory)
    memory = mapCopy(source, {memfd_create("cg plan", MFD_CLOEXEC)}, size);
  if (!memory)
    throw Error(CG_INVALID_ARGUMENT, std::generic_category().message(errno));
  return memory;
}

Plan::Plan(const std::string &path) {
  try {
    std::error_code failure;
    size_t size = std::filesystem::file_size(path, failure);
    if (failure)
      throw Error(CG_INVALID_ARGUMENT, failure.message());
    if (size < sizeof(plan::FileHeader))
      throw Error(CG_INVALID_PLAN, "too short to be a plan");
    mapping = {mapPrivately(path, size), [size](void *start) { munmap(start, size); }};
    parse({static_cast<std::byte *>(mapping.get()), size});
    describeSymbols();
    describeBindings();
    validateAtHints();
  } catch (const Error &error) {
    throw Error(error.status, path, ": ", error.what());
  }
  describeSteps();
}

void Plan::parse(std::span<std::byte> file) {
  plan::FileHeader header{};
  std::memcpy(&header, file.data(), sizeof(header));
  if (header.magic != plan::fileMagic)
    throw Error(CG_INVALID_PLAN, "not a cg plan");
  if (header.format < 1 || header.format > plan::fileFormat)
    throw Error(CG_INVALID_PLAN, "the plan has format ", header.format,
                " and this release reads formats up to ", plan::fileFormat,
                "; upgrade cg, or compile the model again");
  if (header.fileSize != file.size())
    throw Error(CG_INVALID_PLAN, "the plan is ",
                header.fileSize > file.size() ? "truncated" : "corrupt", ": it has ", file.size(),
                " bytes and should have ", header.fileSize);
  std::span<std::byte> rest = file.subspan(sizeof(header));
  const auto *bytes = reinterpret_cast<const uint8_t *>(rest.data());
  if (computeChecksum(file) != header.checksum)
    throw Error(CG_INVALID_PLAN, "the plan is corrupt: its checksum is wrong");

  bool fits = header.tableSize <= rest.size() && header.tableSize < FLATBUFFERS_MAX_BUFFER_SIZE &&
              (sizeof(header) + header.tableSize) % plan::fileAlignment == 0;
  // Tables that are shared would each be unpacked, so there must be room for them all.
  flatbuffers::Verifier verifier(bytes, fits ? header.tableSize : 0, /*_max_depth=*/64,
                                 /*_max_tables=*/std::min<uint64_t>(header.tableSize / 4, 1 << 26));
  if (!fits || !plan::VerifyPlanBuffer(verifier))
    throw Error(CG_INVALID_PLAN, "the plan is corrupt: its table is malformed");
  packed = plan::GetPlan(bytes);
  packed->UnPackTo(&table);
  rest = rest.subspan(header.tableSize);
  if (table.device_constants_size > rest.size() ||
      table.host_constants_size != rest.size() - table.device_constants_size)
    throw Error(CG_INVALID_PLAN, "the plan is corrupt: its constants have the wrong size");
  deviceConstants = rest.first(table.device_constants_size);
  hostConstants = rest.last(table.host_constants_size);
}

void Plan::describeSymbols() {
  static_assert(static_cast<int>(Operator::Reciprocal) == static_cast<int>(plan::Operator::MAX));
  validateSymbols(table);
  for (const auto &symbol : table.symbols)
    symbols.list.push_back({symbol->name.c_str(), symbol->min, symbol->max, symbol->hint,
                            symbol->binding, symbol->dimension, symbol->factor, symbol->offset});
  for (const plan::Expression &each : table.expressions)
    symbols.expressions.push_back({static_cast<Operator>(each.op()), each.lhs(), each.rhs()});
  for (const auto &guard : table.guards)
    symbols.guards.push_back({guard->expression, guard->rule});
  for (const auto &binding : table.bindings)
    symbols.shapes.push_back(binding->type->shape);
  info.symbol_count = symbols.list.size();
  info.symbols = symbols.list.data();
}

void Plan::describeBindings() {
  declaredTypes.reserve(table.bindings.size());
  for (const auto &binding : table.bindings) {
    requireValid(binding->role <= plan::Role::MAX &&
                     binding->type->element <= plan::ElementType::MAX,
                 "binding");
    plan::TensorTypeT &type = declaredTypes.emplace_back(*binding->type);
    bool varies = false;
    for (std::vector<int64_t> *numbers : {&type.shape, &type.strides})
      for (int64_t &number : *numbers) {
        varies |= number < 0;
        number = std::max<int64_t>(number, -1);
      }
    bindings.push_back({{static_cast<cg_element>(type.element), type.shape.size(),
                         type.shape.data(), type.strides.data()},
                        static_cast<cg_role>(binding->role),
                        binding->space == plan::Space::Host,
                        binding->alignment,
                        varies ? varyingBytes : getSpanBytes(type).value_or(0)});
  }
  info.binding_count = bindings.size();
  info.bindings = bindings.data();
}

/// That also checks the structure, which is the same at all sizes.
void Plan::validateAtHints() const {
  if (!isSymbolic())
    return validate(table, table.kernels.size());
  std::vector<int64_t> hints(symbols.list.size());
  std::ranges::transform(symbols.list, hints.begin(), &cg_symbol::hint);
  try {
    StaticPlan(*this).resize(hints);
  } catch (const Error &error) {
    if (error.status == CG_INVALID_PLAN)
      throw;
    throw Error(CG_INVALID_PLAN, "the plan does not serve its own hints: ", error.what());
  }
}

std::vector<int64_t> Plan::inferSizes(std::span<const cg_tensor_type> types,
                                      bool hasOutputs) const {
  auto isGiven = [&](const cg_binding &each) { return hasOutputs || each.role != CG_OUTPUT; };
  if (size_t count = std::ranges::count_if(bindings, isGiven); count != types.size())
    throw Error(CG_INVALID_ARGUMENT, "the plan takes ", count, hasOutputs ? " tensors" : " inputs",
                ", not ", types.size());
  std::vector<std::optional<Shape>> shapes(bindings.size());
  auto type = types.begin();
  for (size_t number = 0; number < bindings.size(); ++number) {
    if (!isGiven(bindings[number]))
      continue;
    if (type->rank > 0 && !type->shape)
      throw Error(CG_INVALID_ARGUMENT, "tensor ", number, " lacks a shape");
    shapes[number].emplace(type->shape, type->rank);
    ++type;
  }
  return symbols.infer(shapes);
}

void Plan::describeSteps() {
  info.pool_size =
      plan::isExpression(table.device_pool_size) ? varyingBytes : table.device_pool_size;
  info.constants_size = table.device_constants_size;
  info.signature = table.signature.c_str();
  info.graph_count = std::ranges::count_if(table.steps, [](const auto &step) {
    return step->action.AsGraph() && step->action.AsGraph()->space == plan::Space::Device;
  });
  walk(table, plan::Space::Device, [&](const plan::NodeT &node) {
    ++info.node_count;
    if (const plan::LibraryT *library = node.command.AsLibrary())
      ++(library->routine.AsMatmul() ? info.cublas_node_count : info.cudnn_node_count);
  });
}

} // namespace cg::runtime
