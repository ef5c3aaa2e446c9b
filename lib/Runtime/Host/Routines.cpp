#include "Routines.h"

#include <Eigen/Core>

#include <numeric>

namespace cg::runtime {
namespace {

/// Calls `action` with a pointer of the operand's element type.
template <typename Action>
void withElements(const plan::OperandT &operand, Bases bases, Action action) {
  std::byte *data = resolve(bases, *operand.buffer);
  switch (operand.type->element) {
  case plan::ElementType::F16:
    return action(reinterpret_cast<Eigen::half *>(data));
  case plan::ElementType::BF16:
    return action(reinterpret_cast<Eigen::bfloat16 *>(data));
  case plan::ElementType::F32:
    return action(reinterpret_cast<float *>(data));
  default:
    return action(reinterpret_cast<double *>(data));
  }
}

/// The offsets of all elements of the dimensions `[first, last)`, in row-major order.
std::vector<int64_t> getOffsets(const plan::TensorTypeT &type, size_t first, size_t last) {
  std::vector<int64_t> offsets{0};
  for (size_t dimension = first; dimension < last; ++dimension) {
    std::vector<int64_t> longer;
    for (int64_t offset : offsets)
      for (int64_t i = 0; i < type.shape[dimension]; ++i)
        longer.push_back(offset + i * type.strides[dimension]);
    offsets = std::move(longer);
  }
  return offsets;
}

/// Computes in `Real`, on matrices that are copied out of the operands.
template <typename Real>
class Routines {
  using Matrix = Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

public:
  Routines(const plan::LibraryT &library, Bases bases) : operands(library.operands), bases(bases) {
    if (const plan::ConvolutionT *convolution = library.routine.AsConvolution())
      convolve(*convolution);
    else if (const plan::AttentionT *attention = library.routine.AsAttention())
      attend(*attention);
    else
      for (int64_t batch = 0; batch < getShape(0)[0]; ++batch)
        write({batch}, read(0, {batch}) * read(1, {batch}));
  }

private:
  const std::vector<int64_t> &getShape(size_t operand) const {
    return operands[operand]->type->shape;
  }

  /// Visits the matrix at `outer`: its rows are the next dimension, and its columns all the rest.
  template <typename Visit>
  void forEachElement(size_t operand, const std::vector<int64_t> &outer, Visit visit) const {
    const plan::TensorTypeT &type = *operands[operand]->type;
    int64_t start =
        std::inner_product(outer.begin(), outer.end(), type.strides.begin(), int64_t(0));
    std::vector<int64_t> columns = getOffsets(type, outer.size() + 1, type.shape.size());
    withElements(*operands[operand], bases, [&](auto *data) {
      for (int64_t row = 0; row < type.shape[outer.size()]; ++row)
        for (size_t column = 0; column < columns.size(); ++column)
          visit(row, column, data[start + row * type.strides[outer.size()] + columns[column]]);
    });
  }

  Matrix read(size_t operand, const std::vector<int64_t> &outer) const {
    std::span<const int64_t> shape = std::span(getShape(operand)).subspan(outer.size());
    Matrix matrix(shape[0],
                  std::reduce(shape.begin() + 1, shape.end(), int64_t(1), std::multiplies()));
    forEachElement(operand, outer, [&](int64_t row, int64_t column, auto element) {
      matrix(row, column) = static_cast<Real>(element);
    });
    return matrix;
  }

  void write(const std::vector<int64_t> &outer, const Matrix &matrix) const {
    forEachElement(operands.size() - 1, outer,
                   [&]<typename T>(int64_t row, int64_t column, T &element) {
                     element = static_cast<T>(matrix(row, column));
                   });
  }

  /// For each filter tap and output pixel, the input pixel that they meet at, or -1 in the padding.
  Eigen::Array<int64_t, Eigen::Dynamic, Eigen::Dynamic>
  mapWindows(const plan::ConvolutionT &settings) const {
    Eigen::Array<int64_t, Eigen::Dynamic, Eigen::Dynamic> pixels(1, 1);
    pixels(0, 0) = 0;
    for (size_t i = 0; i < settings.strides.size(); ++i) {
      int64_t inputs = getShape(0)[i + 2], taps = getShape(1)[i + 2], outputs = getShape(2)[i + 2];
      decltype(pixels) finer(pixels.rows() * taps, pixels.cols() * outputs);
      for (int64_t tap = 0; tap < finer.rows(); ++tap)
        for (int64_t output = 0; output < finer.cols(); ++output) {
          int64_t coarse = pixels(tap / taps, output / outputs);
          int64_t at = output % outputs * settings.strides[i] + tap % taps * settings.dilations[i] -
                       settings.padding[i];
          finer(tap, output) = coarse < 0 || at < 0 || at >= inputs ? -1 : coarse * inputs + at;
        }
      pixels = finer;
    }
    return pixels;
  }

  void convolve(const plan::ConvolutionT &settings) const {
    auto pixels = mapWindows(settings);
    Matrix filters = read(1, {});
    int64_t channels = getShape(1)[1], groups = getShape(0)[1] / channels,
            perGroup = filters.rows() / groups;
    Matrix windows(filters.cols(), pixels.cols()), result(filters.rows(), pixels.cols());
    for (int64_t batch = 0; batch < getShape(0)[0]; ++batch) {
      Matrix image = read(0, {batch});
      for (int64_t group = 0; group < groups; ++group) {
        for (int64_t row = 0; row < windows.rows(); ++row)
          for (int64_t output = 0; output < windows.cols(); ++output) {
            int64_t pixel = pixels(row % pixels.rows(), output);
            windows(row, output) =
                pixel < 0 ? 0 : image(group * channels + row / pixels.rows(), pixel);
          }
        result.middleRows(group * perGroup, perGroup) =
            Matrix(filters.middleRows(group * perGroup, perGroup)) * windows;
      }
      write({batch}, result);
    }
  }

  void attend(const plan::AttentionT &settings) const {
    constexpr Real hidden = -std::numeric_limits<Real>::infinity();
    int64_t heads = getShape(0)[1], headsPerKey = heads / getShape(1)[1];
    for (int64_t batch = 0; batch < getShape(0)[0]; ++batch)
      for (int64_t head = 0; head < heads; ++head) {
        Matrix scores =
            read(0, {batch, head}) * Matrix(read(1, {batch, head / headsPerKey}).transpose());
        scores *= static_cast<Real>(settings.scale);
        if (operands.size() == 5)
          scores += read(3, {batch, head});
        for (int64_t query = 0; query < scores.rows(); ++query) {
          auto row = scores.row(query).array();
          if (settings.causal && query + 1 < row.size())
            row.tail(row.size() - query - 1) = hidden;
          Real largest = row.template maxCoeff<Eigen::PropagateNaN>();
          row = row.unaryExpr(
              [&](Real score) { return largest == hidden ? 0 : std::exp(score - largest); });
          row /= largest == hidden ? 1 : row.sum();
        }
        write({batch, head}, scores * read(2, {batch, head / headsPerKey}));
      }
  }

  const std::vector<std::unique_ptr<plan::OperandT>> &operands;
  Bases bases;
};

} // namespace

void runRoutine(const plan::LibraryT &library, Bases bases) {
  if (library.operands.front()->type->element == plan::ElementType::F64)
    Routines<double>(library, bases);
  else
    Routines<float>(library, bases);
}

} // namespace cg::runtime
