#include "driver/array_size.h"

#include "base/size.h"

/* By number, since older headers lack most names. Video formats count all their planes. */
static unsigned bits_per_pixel(unsigned format)
{
    /* From UNORM_INT_101010_2 to UINT16_PLANAR_444, and from P010 to YUV444_16bit_SemiPlanar. */
    static const unsigned char
        bits[] = {[0x50] = 32, 16, 32, 12,          24,          16,          32, 24, 48, 12, 24,
                  16,          32, 24, 48,          [0x9f] = 24, [0xa1] = 24, 16, 32, 32, 16, 32,
                  32,          32, 32, [0xb0] = 12, 64,          24,          48, 24, 48};
    /* Right for the other compressed formats, and a floor for those to come. */
    return format < sizeof bits && bits[format] ? bits[format] : 8;
}

static unsigned bits_per_element(CUarray_format format, unsigned channels)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 32 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4:
        return 16 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case CU_AD_FORMAT_UNORM_INT8X1 ... CU_AD_FORMAT_UNORM_INT8X4:
    case CU_AD_FORMAT_SNORM_INT8X1 ... CU_AD_FORMAT_SNORM_INT8X4:
        return 8 * channels;
    case CU_AD_FORMAT_BC1_UNORM ... CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM ... CU_AD_FORMAT_BC4_SNORM:
        return 4;
    default:
        return bits_per_pixel(format);
    }
}

size_t array_size_of_element(const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    /* Packed and planar formats are copied in units of their own, of a byte at least. */
    bool is_plain =
        shape->Format <= CU_AD_FORMAT_FLOAT || shape->Format >= CU_AD_FORMAT_UNORM_INT8X1;
    return is_plain ? size_max(bits_per_element(shape->Format, shape->NumChannels) / 8, 1) : 1;
}

static double extent(size_t at_first_level, unsigned level)
{
    return (double)size_max(at_first_level >> level, 1);
}

size_t array_size(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    if (!shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    size_t longest = size_max(size_max(shape->Width, shape->Height), layered ? 0 : shape->Depth);
    double elements = 0;
    for (unsigned level = 0; longest > 0 && level < size_max(levels, 1); level++, longest /= 2)
        elements += extent(shape->Width, level) * extent(shape->Height, level) *
                    extent(shape->Depth, layered ? 0 : level);
    double bytes = elements * bits_per_element(shape->Format, shape->NumChannels) / 8;
    return bytes < (double)(SIZE_MAX / 2) ? (size_t)bytes : SIZE_MAX;
}

size_t array_size_flat(const CUDA_ARRAY_DESCRIPTOR *shape)
{
    if (!shape)
        return 0;
    const CUDA_ARRAY3D_DESCRIPTOR solid = {shape->Width, shape->Height, .Format = shape->Format,
                                           .NumChannels = shape->NumChannels};
    return array_size(&solid, 1);
}
