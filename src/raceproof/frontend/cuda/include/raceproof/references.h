// Texture and surface references, which CUDA 12 removed.
#pragma once
#pragma clang system_header

struct textureReference {
    int normalized;
    cudaTextureFilterMode filterMode;
    cudaTextureAddressMode addressMode[3];
    cudaChannelFormatDesc channelDesc;
    int sRGB;
    unsigned maxAnisotropy;
    cudaTextureFilterMode mipmapFilterMode;
    float mipmapLevelBias, minMipmapLevelClamp, maxMipmapLevelClamp;
};

struct surfaceReference {
    cudaChannelFormatDesc channelDesc;
};

template <class T, int Kind = 1, cudaTextureReadMode Mode = cudaReadModeElementType>
struct __attribute__((device_builtin_texture_type)) texture : textureReference {};

template <class T, int Kind = 1> struct __attribute__((device_builtin_surface_type)) surface : surfaceReference {};

// Host code is compiled and never run, so declarations are enough.
template <class... Rest> cudaError_t cudaBindTexture(size_t *, const Rest &...);
template <class... Rest> cudaError_t cudaBindTexture2D(size_t *, const Rest &...);
template <class... All> cudaError_t cudaBindTextureToArray(const All &...);
template <class... All> cudaError_t cudaBindTextureToMipmappedArray(const All &...);
template <class... All> cudaError_t cudaBindSurfaceToArray(const All &...);
template <class... All> cudaError_t cudaGetTextureAlignmentOffset(const All &...);
template <class Reference> cudaError_t cudaUnbindTexture(const Reference &);
cudaError_t cudaGetTextureReference(const textureReference **, const void *);
cudaError_t cudaGetSurfaceReference(const surfaceReference **, const void *);

// What a fetch returns: the element, or as many floats.
template <class T, cudaTextureReadMode Mode> struct __raceproof_fetched { typedef T type; };
template <class T> struct __raceproof_fetched<T, cudaReadModeNormalizedFloat> { typedef float type; };
template <class T> struct __raceproof_gathered;

#define __RACEPROOF_CHANNELS(T, stem)                                                                   \
    template <> struct __raceproof_fetched<stem##1, cudaReadModeNormalizedFloat> { typedef float1 type; }; \
    template <> struct __raceproof_fetched<stem##2, cudaReadModeNormalizedFloat> { typedef float2 type; }; \
    template <> struct __raceproof_fetched<stem##4, cudaReadModeNormalizedFloat> { typedef float4 type; }; \
    template <> struct __raceproof_gathered<T> { typedef stem##4 type; };                                  \
    template <> struct __raceproof_gathered<stem##1> { typedef stem##4 type; };                            \
    template <> struct __raceproof_gathered<stem##2> { typedef stem##4 type; };                            \
    template <> struct __raceproof_gathered<stem##4> { typedef stem##4 type; };
__RACEPROOF_CHANNELS(char, char)
__RACEPROOF_CHANNELS(unsigned char, uchar)
__RACEPROOF_CHANNELS(short, short)
__RACEPROOF_CHANNELS(unsigned short, ushort)
__RACEPROOF_CHANNELS(int, int)
__RACEPROOF_CHANNELS(unsigned, uint)
__RACEPROOF_CHANNELS(float, float)
#undef __RACEPROOF_CHANNELS

template <class T> __device__ T __raceproof_texel();

#define __RACEPROOF_FETCH(name, Texel)                                                             \
    template <class T, int Kind, cudaTextureReadMode Mode, class... Position>                      \
    __device__ typename __raceproof_fetched<Texel, Mode>::type name(texture<T, Kind, Mode>, Position...) { \
        return __raceproof_texel<typename __raceproof_fetched<Texel, Mode>::type>();               \
    }
#define __RACEPROOF_FETCHES(name) \
    __RACEPROOF_FETCH(name, T) __RACEPROOF_FETCH(name##Lod, T) __RACEPROOF_FETCH(name##Grad, T)
__RACEPROOF_FETCH(tex1Dfetch, T)
__RACEPROOF_FETCH(tex2Dgather, typename __raceproof_gathered<T>::type)
__RACEPROOF_FETCHES(tex1D)
__RACEPROOF_FETCHES(tex2D)
__RACEPROOF_FETCHES(tex3D)
__RACEPROOF_FETCHES(tex1DLayered)
__RACEPROOF_FETCHES(tex2DLayered)
__RACEPROOF_FETCHES(texCubemap)
__RACEPROOF_FETCHES(texCubemapLayered)
#undef __RACEPROOF_FETCHES
#undef __RACEPROOF_FETCH

// On the device, clang holds a reference as the handle that a surface object is.
template <int Kind> __device__ cudaSurfaceObject_t __raceproof_handle(surface<void, Kind> reference) {
    return *reinterpret_cast<cudaSurfaceObject_t *>(&reference);
}

#define __RACEPROOF_SURFACE(name)                                                     \
    template <class T, int Kind, class... Position>                                   \
    __device__ void name##write(T value, surface<void, Kind> image, Position... at) { \
        name##write(value, __raceproof_handle(image), at...);                         \
    }                                                                                 \
    template <class T, int Kind, class... Position>                                   \
    __device__ void name##read(T *value, surface<void, Kind> image, Position... at) { \
        name##read(value, __raceproof_handle(image), at...);                          \
    }                                                                                 \
    template <class T, int Kind, class... Position>                                   \
    __device__ T name##read(surface<void, Kind> image, Position... at) {              \
        return name##read<T>(__raceproof_handle(image), at...);                       \
    }
__RACEPROOF_SURFACE(surf1D)
__RACEPROOF_SURFACE(surf2D)
__RACEPROOF_SURFACE(surf3D)
__RACEPROOF_SURFACE(surf1DLayered)
__RACEPROOF_SURFACE(surf2DLayered)
__RACEPROOF_SURFACE(surfCubemap)
__RACEPROOF_SURFACE(surfCubemapLayered)
#undef __RACEPROOF_SURFACE
